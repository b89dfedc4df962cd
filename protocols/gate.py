"""The model-free check of a task: the reference solution passes, and doing nothing fails."""

from typing import Literal

from watchbill.protocols.campaign import Arm
from watchbill.protocols.frozen import Protocol, Task
from watchbill.protocols.outcomes import Outcome

GateStatus = Literal["passed", "reference_fails", "nop_passes", "no_reference", "error"]

# No campaign can give an arm these names.
REFERENCE = "gate:oracle"
NOTHING = "gate:nop"
GATE_ARMS = (REFERENCE, NOTHING)


def gate_arm(name: str) -> Arm:
    return Arm(agent="oracle" if name == REFERENCE else "nop")


def gate_subject(protocol: Protocol, task: Task) -> tuple[object, ...]:
    """What a verdict is about. An amendment that changes any of it gates the task again."""
    return (task.digest, protocol.image_id(task), protocol.sandbox)


def gate_verdict(reference: Outcome, nothing: Outcome) -> tuple[GateStatus, str | None]:
    """The status, and the reason for any but `passed`. Gate attempts are judged as gated."""
    for name, outcome in (("the reference solution", reference), ("doing nothing", nothing)):
        if not outcome.scored:
            return "error", f"{name} could not be run: {outcome.detail}"
    if reference.accepted is None:
        return "error", f"the reference solution was not graded: {reference.not_graded}"
    if not reference.accepted:
        return ("reference_fails", f"the reference solution: {reference.not_graded or f'reward {reference.reward:g}'}")
    if nothing.accepted is None:
        return "error", f"doing nothing was not graded: {nothing.not_graded}"
    if nothing.accepted:
        return "nop_passes", "the tests pass with no work done"
    return "passed", None
