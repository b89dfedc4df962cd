"""Outcomes by task and arm, with a cell for each repetition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len
from textual.strip import Strip

from watchbill.protocols.schedule import RunKey
from watchbill.widgets.chooser import Chooser
from watchbill.widgets.ink import BOLD, CURSOR, DIM, Badge, Part, abridged, fit, joined, row, span, spread, tinted
from watchbill.widgets.prose import Paragraph, wrapped

WORD_WIDTHS = range(11, 21)
MARK_WIDTH = 3


@dataclass(frozen=True)
class Axes:
    tasks: Sequence[str]
    arms: Sequence[str]
    repetitions: int

    @cached_property
    def keys(self) -> list[RunKey]:
        repetitions = range(1, self.repetitions + 1)
        return [RunKey(task, arm, each) for task in self.tasks for arm in self.arms for each in repetitions]

    @cached_property
    def task_width(self) -> int:
        return max(map(cell_len, ("TASK", *self.tasks)))


class Grid(Chooser[RunKey]):
    axes = Axes((), (), 1)
    _badge: Callable[[RunKey], Badge]
    _columns: Sequence[tuple[range, int]] = ()
    _left = 0

    def show(self, axes: Axes, badge: Callable[[RunKey], Badge], when_empty: str) -> None:
        self.axes, self._badge = self.axes if axes == self.axes else axes, badge
        self.across = len(axes.arms) * axes.repetitions
        self.offer(self.axes.keys, when_empty)

    def draw(self, width: int, height: int) -> list[Strip]:
        if (selected := self.selected) is None:
            return [row(), *wrapped([Paragraph(self.when_empty, DIM, (span("  "),))], width)]
        names = min(self.axes.task_width, width // 3) + 4
        room = width - names
        cell = min((room - len(self.axes.arms)) // self.across, WORD_WIDTHS[-1])
        cell = cell if cell in WORD_WIDTHS else MARK_WIDTH
        titles, spans = self._lay_out(cell, room)
        self._columns = [(range(each.start + names, each.stop + names), column) for each, column in spans]
        rows = [row(fit(span("  TASK", BOLD), names), titles)]
        seen: dict[Badge, None] = {}
        for line in self.rows_in_sight(height - 4):
            parts: list[Part] = []
            end = 0
            for cells, column in spans:
                index = line * self.across + column
                seen[badge := self._badge(self.items[index])] = None
                text = fit(badge.label if cell > MARK_WIDTH else span(badge.mark, badge.tone), cell - 2)
                text = tinted(row("[", text, "]"), CURSOR) if index == self.index else row(" ", text, " ")
                parts += [" " * (cells.start - end), text]
                end = cells.stop
            task = self.axes.tasks[line]
            name = span(f"> {task}", BOLD) if task == selected.task else span(f"  {task}")
            rows.append(row(fit(abridged(name, names - 1), names - 1), " ", *parts))
        rows += [row()] * (height - 3 - len(rows))
        place = span(f"task {self.index // self.across + 1}/{len(self.axes.tasks)} ", DIM)
        rows.append(spread(row("  ", span(str(selected), BOLD), "  ", self._badge(selected).label), place, width))
        cut_short = [badge for badge in seen if badge.label.cell_length > cell - 2]
        return [*rows, *_legend(sorted(cut_short, key=lambda badge: badge.word), width)]

    def index_at(self, x: int, y: int) -> int | None:
        column = next((column for cells, column in self._columns if x in cells), None)
        return None if column is None or not 0 < y <= self._page else (self.top + y - 1) * self.across + column

    def _lay_out(self, cell: int, room: int) -> tuple[Strip, list[tuple[range, int]]]:
        """The titles, and where each column in sight lies. It scrolls sideways to the cursor."""
        titles, starts = row(), list[int]()
        for arm in self.axes.arms:
            starts += [titles.cell_length + each * cell for each in range(self.axes.repetitions)]
            title = row(" ", span(arm, BOLD))
            titles = row(titles, fit(title, max(self.axes.repetitions * cell, title.cell_length) + 1))
        current = starts[self.index % self.across]
        self._left = left = max(min(self._left, current, titles.cell_length - room), current + cell - room, 0)
        spans = [(range(start - left, start - left + cell), column) for column, start in enumerate(starts)]
        return titles.crop(left), [each for each in spans if each[0].start >= 0 and each[0].stop <= room]


def _legend(badges: Sequence[Badge], width: int) -> list[Strip]:
    lines: list[list[Part]] = [[]]
    for badge in badges:
        entry = row(span(badge.mark, badge.tone), " ", span(badge.word, DIM))
        if joined([*lines[-1], entry]).cell_length > width - 2:
            lines.append([])
        lines[-1].append(entry)
    return [row("  ", joined(line)) for line in lines]
