"""Counts of results with their denominators. They are counts only, and make no comparison."""

from collections.abc import Iterable
from dataclasses import dataclass

from watchbill.state.entries import Run


@dataclass
class Tally:
    """One arm on one dataset. `planned` is the sum of scored, not_graded, infrastructure, cancelled and open."""

    dataset: str
    arm: str
    planned: int = 0
    scored: int = 0
    successes: int = 0
    false_completions: int = 0
    not_graded: int = 0
    infrastructure: int = 0
    cancelled: int = 0
    open: int = 0


def tallies(runs: Iterable[Run]) -> list[Tally]:
    found: dict[tuple[str, str], Tally] = {}
    for run in runs:
        key = (run.version.tasks[run.key.task].dataset, run.key.arm)
        tally = found.get(key) or found.setdefault(key, Tally(*key))
        tally.planned += 1
        outcome = run.outcome
        if outcome is None or not run.settled:
            tally.open += 1
        elif outcome.termination == "infrastructure":
            tally.infrastructure += 1
        elif outcome.termination == "cancelled":
            tally.cancelled += 1
        elif outcome.success is None:
            tally.not_graded += 1
        else:
            tally.scored += 1
            tally.successes += outcome.success
            tally.false_completions += bool(outcome.declared and outcome.accepted is False)
    return [found[key] for key in sorted(found)]
