"""Counts of results with their denominators. They are counts only, and make no comparison."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from watchbill.protocols.spending import Spend
from watchbill.state.entries import Run
from watchbill.state.usage import metered_in


@dataclass
class Tally:
    """One arm on one dataset. `planned` is the sum of scored, not_graded, infrastructure, cancelled and open."""

    dataset: str
    arm: str
    series: int = 1
    """Runs on the two sides of an amendment that is not comparable are never added up."""
    planned: int = 0
    scored: int = 0
    successes: int = 0
    false_completions: int = 0
    not_graded: int = 0
    infrastructure: int = 0
    cancelled: int = 0
    open: int = 0
    spend: Spend | None = None


def tallies(runs: Iterable[Run]) -> list[Tally]:
    found: dict[tuple[str, str, int], Tally] = {}
    for run in runs:
        key = (run.ran_under.tasks[run.key.task].dataset, run.key.arm, run.ran_under.series)
        tally = found.get(key) or found.setdefault(key, Tally(*key))
        tally.planned += 1
        if metered := metered_in(run):
            tally.spend = metered.total + (tally.spend or Spend())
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


def labels(counts: Sequence[Tally]) -> list[str]:
    """Each one's arm, with its dataset and its protocol version only where those differ."""
    datasets, series = len({each.dataset for each in counts}) > 1, len({each.series for each in counts}) > 1
    return [f"{each.dataset}/" * datasets + each.arm + f" v{each.series}" * series for each in counts]
