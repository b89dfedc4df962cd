"""Status, approvals, receipts and results, for people."""

import shlex
from collections.abc import Sequence
from textwrap import indent

from watchbill.console.cli.printing import print_table, say
from watchbill.protocols.text import duration, one_line
from watchbill.state.evidence import AttemptStatus
from watchbill.state.ledger import Ledger
from watchbill.state.reader import Reader
from watchbill.state.tallies import tallies
from watchbill.state.views import Approval, Receipt, Result, Status


def print_status(status: Status, reader: Reader) -> None:
    runs, gate = status.runs, status.gate
    state = "stopping" if status.stopping and status.state == "running" else status.state
    runner = f", runner pid {status.runner.pid} on {status.runner.host}" if status.runner.pid else ""
    say(f"{one_line(status.name)}: {state}{runner}")
    if status.reason:
        say(f"Reason: {status.reason}")
    unsealed = f"{runs.running} running, {runs.waiting} waiting, {runs.queued} queued"
    say(f"Runs: {runs.sealed}/{runs.planned} sealed, {unsealed}")
    if gate.enabled:
        say(f"Gate: {gate.passed} passed, {len(gate.excluded)} excluded, {gate.pending} to go")
    for each in gate.excluded:
        say(f"  {one_line(each.task)}: {each.status} ({each.reason})")
    say(f"Protocol {status.protocol[:12]}, journal head {status.head}")
    if status.state != "finished":
        settings = status.settings.model_dump(exclude_none=True)
        say(f"Settings: {', '.join(f'{key} {value}' for key, value in settings.items())}")
    if attempts := [*gate.attempts, *status.attempts]:
        say()
        print_table(("ATTEMPT", "RUN", "PHASE", "USED", "SILENT", "TOOL"), (_attempt_row(a, status) for a in attempts))
    if status.requests:
        say(f"\nRequests waiting: {status.requests}. Read them with: watchbill approvals {_place(reader)}")
    if status.state in ("down", "stopped"):
        say(f"\nGo on with: {reader.resume_command}")


def print_approval(approval: Approval, reader: Reader) -> None:
    run = f"{approval.task}/{approval.arm}/{approval.repetition}"
    say(f"Request {approval.id}: {approval.kind} of {one_line(run)}, digest {approval.digest[:12]}")
    # The margin keeps an agent's text from passing for ours.
    say(indent(approval.text if approval.text is not None else "(unavailable)", "  | ", lambda _: True) or "  (empty)")
    if approval.written:
        say(f"Already written: {', '.join(map(one_line, approval.written))}")
    if approval.rule:
        say(f"Rule {approval.rule}" + ("" if approval.left is None else f", with {approval.left} left"))
    if approval.expires_at:
        then = "the run ends as waiting" if approval.on_expiry == "stop" else approval.on_expiry
        say(f"At {approval.expires_at:%Y-%m-%d %H:%M:%S} UTC: {then}")
    if not approval.allowed:
        say(f"You cannot decide it: {approval.why_not}")
    for decision in approval.allowed:
        reply = f", and the reply {approval.reply!r}" if approval.reply and decision != "approve" else ""
        say(f"To send {one_line(approval.sends[decision], 400)}{reply}:")
        say(f"  watchbill {decision} {_place(reader)} {approval.id}")


def print_receipt(receipt: Receipt) -> None:
    say(f"Receipt: {receipt.summary}, by {receipt.user} (uid {receipt.uid}) at {receipt.at:%Y-%m-%d %H:%M:%S} UTC")


def print_receipts(receipts: Sequence[Receipt]) -> None:
    print_table(
        ("AT (UTC)", "WHAT", "BY", "RULE", "REQUEST", "STATE", "NOTE"),
        (
            (
                f"{each.at:%Y-%m-%d %H:%M:%S}",
                each.summary,
                (each.user or each.by) + (f" as {each.claimed_name}" if each.claimed_name else ""),
                *(value or "-" for value in (each.rule, each.request, each.state, each.note)),
            )
            for each in receipts
        ),
    )


def print_results(results: Sequence[Result]) -> None:
    print_table(
        ("RUN", "OUTCOME", "TRIES", "DECLARED", "REWARD", "CONSTRAINTS", "SUCCESS", "CAUSE"),
        (
            (
                f"{each.task}/{each.arm}/{each.repetition}",
                each.verdict if each.final else "not finished",
                each.attempts,
                each.declared,
                each.reward,
                {True: "held", False: "broken", None: None}[each.constraints_ok],
                each.success,
                each.detail or "-",
            )
            for each in results
        ),
    )


def print_tallies(ledger: Ledger) -> None:
    print_table(
        ("DATASET", "ARM", "SUCCESS/SCORED", "PLANNED", "NOT GRADED", "INFRA", "CANCELLED", "OPEN"),
        (
            (
                *(each.dataset, each.arm, f"{each.successes}/{each.scored}" if each.scored else "n/a"),
                *(each.planned, each.not_graded, each.infrastructure, each.cancelled, each.open),
            )
            for each in tallies(ledger.runs.values())
        ),
    )
    if len(ledger.versions) > 1:
        mixed = "" if all(version.comparable for version in ledger.versions) else ", which are NOT comparable"
        say(f"These counts span {len(ledger.versions)} protocol versions{mixed}; `results --json` names each run's.")


def _attempt_row(attempt: AttemptStatus, status: Status) -> tuple[object, ...]:
    budget = attempt.budget
    used = budget.used_sec + budget.ticking * (status.at - attempt.at).total_seconds()
    heard = max(attempt.last_activity_at or attempt.phase_since, attempt.phase_since)
    return (
        attempt.id,
        f"{attempt.task}/{attempt.arm}/{attempt.repetition}",
        attempt.phase,
        duration(used) + (f"/{duration(budget.agent_sec)}" if budget.agent_sec else ""),
        duration((status.at - heard).total_seconds()) if attempt.phase == "agent" else "-",
        attempt.tool or "-",
    )


def _place(reader: Reader) -> str:
    return shlex.quote(str(reader.folder.root))
