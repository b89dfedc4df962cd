"""Whose failure it is when a model call fails: the provider's is never scored, the agent's always is."""

from collections.abc import Sequence

from watchbill.protocols.metering import ModelCall
from watchbill.protocols.outcomes import Ending, ending

PROVIDER_CAUSES = ("provider_outage", "rate_limit")
"""Infrastructure failures that slow new starts down, and clear by themselves."""

_CAUSES = {
    "outage": "provider_outage",
    "cut": "provider_outage",
    "rate_limit": "rate_limit",
    "credentials": "credentials",
}
_LASTING_CALLS = 3


def provider_ending(call: ModelCall) -> Ending | None:
    cause = _CAUSES.get(call.failure or "")
    return ending("infrastructure", cause, _described(call)) if cause else None


def with_blame(end: Ending, failures: Sequence[ModelCall], unanswered: bool, declares_by_turn: bool) -> Ending:
    """`failures` are the calls that failed since the last good one; `unanswered` says that one was still open."""
    if not end.scored or end.termination == "waiting":
        return end
    if end.cause == "idle" and unanswered:
        return ending("infrastructure", "provider_outage", "the provider sent nothing until the idle limit")
    if not failures:
        return end
    last = failures[-1]
    if fault := provider_ending(last):
        # One refused call just before a limit must not buy an agent a second go.
        lasting = end.cause == "time" and len(failures) >= _LASTING_CALLS
        return fault if end.termination != "limit" or lasting else end
    if end.termination == "agent_error" or (end.termination == "completed" and declares_by_turn):
        return ending("agent_error", f"model_{last.failure}", _described(last))
    return end


def _described(call: ModelCall) -> str:
    answer = f"HTTP {call.status}" if call.status and call.status >= 300 else call.failure
    return f"the last call to model {call.route} failed ({answer}){f': {call.detail}' if call.detail else ''}"
