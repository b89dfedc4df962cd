"""The Grid tab."""

from textual.app import ComposeResult

from watchbill.console.app import standing
from watchbill.console.app.activity import panel_of
from watchbill.console.app.feed import Feed
from watchbill.console.app.panes.base import Memo, Pane, none_match
from watchbill.console.app.wording import admits
from watchbill.protocols.schedule import RunKey
from watchbill.state.entries import Run
from watchbill.widgets.grid import Axes, Grid
from watchbill.widgets.ink import Badge
from watchbill.widgets.panel import Preview


class GridPane(Pane):
    DEFAULT_CSS = "GridPane { layout: horizontal; }"

    title = "Grid"
    has_digest = True

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self.main = self.grid = Grid()
        self.preview = Preview()
        self._axes = Memo[Axes]()

    def compose(self) -> ComposeResult:
        yield self.grid
        yield self.preview

    def present(self, words: str, wide: bool) -> None:
        ledger = self.feed.ledger
        axes = self._axes.get((ledger.version, words and (words, ledger.seq)), lambda: self._admitted(words))
        self.grid.show(axes, self._badge, none_match(words, "The campaign has no runs."))
        self.preview.display = wide
        self.preview.show(panel_of(self.feed, self.run) if wide and self.run else None)

    @property
    def run(self) -> Run | None:
        return self._find(self.grid.selected) if self.grid.selected else None

    def _admitted(self, words: str) -> Axes:
        """A task keeps its whole row if any of its runs matches, since the row is the comparison."""
        protocol = self.feed.ledger.protocol
        axes = Axes([task.name for task in protocol.tasks], list(protocol.arms), protocol.repetitions)
        if not words:
            return axes
        tasks = dict.fromkeys(key.task for key in axes.keys if admits(words, key, self._badge(key).word))
        return Axes(list(tasks), axes.arms, axes.repetitions)

    def _find(self, key: RunKey) -> Run | None:
        return self.feed.ledger.runs.get(key) or self.feed.ledger.excluded.get(key)

    def _badge(self, key: RunKey) -> Badge:
        run = self._find(key)
        return standing.run_badge(self.feed, run) if run else standing.EXCLUDED
