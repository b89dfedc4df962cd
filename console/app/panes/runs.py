"""The Table tab: every run, with what needs attention first."""

from textual.app import ComposeResult

from watchbill.console.app import activity, standing
from watchbill.console.app.costs import spend_of
from watchbill.console.app.feed import Feed
from watchbill.console.app.panes.base import Memo, Pane, none_match
from watchbill.console.app.wording import admits
from watchbill.protocols.spending import cost_text, tokens_text
from watchbill.protocols.text import duration
from watchbill.state.entries import Run
from watchbill.widgets.ink import Part, fit, row
from watchbill.widgets.panel import Preview
from watchbill.widgets.prose import clipped
from watchbill.widgets.table import Column, Table

STATE_WIDTH = 9
_URGENCY = {standing.WAITING: 0, standing.STALE: 1, standing.QUIET: 2}


class RunsPane(Pane):
    DEFAULT_CSS = "RunsPane { layout: horizontal; }"

    title = "Table"
    has_digest = True

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self.main = self.table = Table[Run]()
        self.preview = Preview()
        self._at_rest = Memo[tuple[list[Run], list[Run]]]()
        self._fitted = Memo[list[Column]]()

    def compose(self) -> ComposeResult:
        yield self.table
        yield self.preview

    def present(self, words: str, wide: bool) -> None:
        feed, ledger = self.feed, self.feed.ledger
        badges = {each.run: standing.attempt_badge(feed, each) for each in ledger.in_flight.values()}
        live = [run for run, badge in badges.items() if admits(words, run.key, badge.word)]
        live.sort(key=lambda run: _URGENCY.get(badges[run], len(_URGENCY)))
        urgent = sum(badges[run] in _URGENCY for run in live)
        faulted, rest = self._at_rest.get((ledger.seq, words), lambda: self._order(words))
        runs = [*live[:urgent], *faulted, *live[urgent:], *rest]
        self.table.show(self._columns(), runs, self._cells, none_match(words, "The campaign has no runs."))
        self.preview.display = wide
        self.preview.show(activity.panel_of(feed, self.run) if wide and self.run else None)

    @property
    def run(self) -> Run | None:
        return self.table.selected

    def _order(self, words: str) -> tuple[list[Run], list[Run]]:
        """Those that only `retry` can help; then the latest sealed, the queue, and what the gate turned away."""
        ledger = self.feed.ledger
        ended = [run for run in ledger.runs.values() if run.key not in ledger.unsettled]
        ended.sort(key=lambda run: (run.attempts and run.attempts[-1].sealed_at) or ledger.frozen.at, reverse=True)
        turned_away = {task for task, gated in ledger.verdicts.items() if gated.status != "passed"}
        gate = [run for run in ledger.gate_runs.values() if run.key.task in ledger.ungated]
        failed_gate = [run for run in ledger.gate_runs.values() if run.key.task in turned_away]
        faulted, rest = list[Run](), list[Run]()
        for run in (*gate, *ended, *ledger.unsettled.values(), *failed_gate, *ledger.excluded.values()):
            if not run.live:
                badge = standing.run_badge(self.feed, run)
                if not words or admits(words, run.key, badge.word):
                    (faulted if badge == standing.INFRASTRUCTURE else rest).append(run)
        return faulted, rest

    def _columns(self) -> list[Column]:
        ledger = self.feed.ledger
        return [
            *self._fitted.get((ledger.version, bool(ledger.ungated), self.app.size.width), self._fitted_columns),
            Column("TOKENS", 6, needs=95, right=True),
            Column("SPEND", 7, needs=100, right=True),
            Column("TRY", 3, needs=115, right=True),
            Column("HOST", 12, needs=135),
            # One column, so that a long verdict can use the room that a live run gives to its activity.
            Column(f"{'STATE':<{STATE_WIDTH}}  LAST ACTIVITY", 8, grows=True),
        ]

    def _fitted_columns(self) -> list[Column]:
        ledger, width = self.feed.ledger, self.app.size.width
        arms = ["ARM", *ledger.protocol.arms, *(["gate:oracle"] if ledger.ungated or ledger.excluded else [])]
        limits = [ledger.protocol.limits.agent_sec or task.agent_sec or 0 for task in ledger.protocol.tasks]
        return [
            Column("TASK", min(max(map(len, ("TASK", *ledger.version.tasks))), width // 5), names=True),
            Column("ARM", min(max(map(len, arms)), width // 7), names=True),
            Column("REP", 3, right=True),
            Column("AGENT TIME", max(2 * len(duration(max(limits))) + 1, 10), right=True),
        ]

    def _cells(self, run: Run) -> list[Part]:
        feed, last = self.feed, run.attempts[-1] if run.attempts else None
        about = [""] * 5
        if last:
            spend = spend_of(feed, last)
            about = [activity.clock(feed, last), tokens_text(spend), cost_text(spend), str(last.number), last.host]
        doing = clipped(activity.run_activity(feed, run))
        label = standing.run_badge(feed, run).label
        state = row(fit(label, max(label.cell_length, STATE_WIDTH)), "  ", doing)
        return [run.key.task, run.key.arm, str(run.key.repetition), *about, state]
