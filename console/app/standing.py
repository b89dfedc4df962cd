"""Where a run stands, as one badge. Blinding is applied here, so no view can show a result by mistake."""

from watchbill.console.app.feed import Feed
from watchbill.protocols.lifecycle import Phase
from watchbill.protocols.outcomes import Outcome, verdict
from watchbill.state.entries import Attempt, Run
from watchbill.state.evidence import AttemptStatus
from watchbill.widgets.ink import ACCENT, ASIDE, BAD, DIM, GOOD, WARN, Badge

QUIET_SEC = 120
STALE_SEC = 20
"""Four times as long as an attempt may leave its status.json alone."""

WAITING = Badge("waiting", "!", WARN)
QUIET = Badge("quiet", "?", ASIDE)
STALE = Badge("stale", "?", BAD)
RUNNING = Badge("running", "*", ACCENT)
STARTING = Badge("starting", "*", ACCENT)
ENDING = Badge("ending", "*", DIM)
QUEUED = Badge("queued", ".", DIM)
RETRYING = Badge("to be retried", "r", ASIDE)
EXCLUDED = Badge("excluded", "-", DIM)
SEALED = Badge("sealed", "#")
INFRASTRUCTURE = Badge("infrastructure", "I", ASIDE)

_VERDICTS = {
    badge.word: badge
    for badge in (
        Badge("pass", "+", GOOD),
        Badge("false completion", "x", BAD),
        Badge("constraint broken", "C", BAD),
        Badge("constraint unchecked", "U", BAD),
        Badge("not graded", "N", ASIDE),
        Badge("waiting", "W", BAD),
        Badge("no progress", "P", BAD),
        Badge("limit", "L", BAD),
        Badge("agent error", "E", BAD),
        Badge("cancelled", "c", DIM),
        INFRASTRUCTURE,
    )
}


def run_badge(feed: Feed, run: Run) -> Badge:
    if run.live:
        return attempt_badge(feed, run.live)
    if run.key in feed.ledger.excluded:
        return EXCLUDED
    if run.outcome is None or not run.settled:
        return RETRYING if run.faults else QUEUED
    return _outcome_badge(feed, run, run.outcome)


def attempt_badge(feed: Feed, attempt: Attempt) -> Badge:
    if attempt.outcome:
        return _outcome_badge(feed, attempt.run, attempt.outcome)
    status = feed.status(attempt)
    if attempt.waiting:
        return WAITING
    if feed.age(status.at if status else attempt.started_at) > STALE_SEC:
        return STALE
    if attempt.ordered_end:
        return ENDING
    if status is None:
        return STARTING
    if status.phase not in (Phase.AGENT, Phase.WAITING):
        return RUNNING._replace(word=status.phase.value)
    return QUIET if _is_quiet(feed, status) else RUNNING


def hides_result(feed: Feed, run: Run) -> bool:
    return feed.ledger.blinded and not run.is_gate


def _outcome_badge(feed: Feed, run: Run, outcome: Outcome) -> Badge:
    if outcome.scored and hides_result(feed, run):
        return SEALED
    if run.is_gate and outcome.reward is not None:
        # Doing nothing is meant to fail, so the words for an agent's outcome would mislead.
        return SEALED._replace(word=f"reward {outcome.reward:g}")
    return _VERDICTS[verdict(outcome)]


def _is_quiet(feed: Feed, status: AttemptStatus) -> bool:
    """The flag goes up by half of the idle limit, while there is still time to look."""
    silence = feed.age(max(status.last_activity_at or status.phase_since, status.phase_since))
    return silence > min(QUIET_SEC, (status.budget.idle_sec or 2 * QUIET_SEC) / 2)
