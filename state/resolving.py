"""From a campaign file to the protocol that it describes. Nothing is written."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from watchbill.protocols.campaign import Campaign, Selection
from watchbill.protocols.errors import Refusal
from watchbill.protocols.frozen import MAX_RUNS, Input, Protocol, Task
from watchbill.protocols.scripts import Script
from watchbill.protocols.selection import Candidate, select_arms, select_tasks
from watchbill.protocols.variables import expand
from watchbill.state.datasets import candidates, resolve_task
from watchbill.state.inputs import content_of
from watchbill.state.texts import read_text, read_toml

_PROBLEMS_SHOWN = 10


def resolve(file: Path, selection: Selection) -> Protocol:
    """The protocol, lacking only its images' ids, which need an engine."""
    base = file.parent
    campaign = select_arms(Campaign.parse(read_toml(file), str(file)), selection.arms)
    chosen = _choose(campaign, selection, file)
    if (count := len(chosen) * len(campaign.arms) * campaign.repetitions) > MAX_RUNS:
        raise Refusal(f"{file} plans {count:,} runs; the limit is {MAX_RUNS:,}.", "Lower `repetitions`, or split it.")
    tasks = _resolve_all(chosen, base, campaign)
    protocol = Protocol(
        **dict(campaign),
        selection=selection,
        tasks=tasks,
        inputs=list({each.source: each for each in _inputs(campaign, tasks, file)}.values()),
        replies=dict(_replies(campaign, base)),
    )
    require_variables(protocol)
    unsolved = [task.name for task in tasks if not task.has_solution]
    if unsolved and any(arm.agent == "oracle" for arm in campaign.arms.values()) and not campaign.gate:
        raise Refusal(
            f"Task {unsolved[0]} has no solution/solve.sh for the oracle to run.", "Add it, or exclude the task."
        )
    return protocol


def require_variables(protocol: Protocol) -> None:
    for name, arm in protocol.arms.items():
        expand(arm.env, os.environ, f"arms.{name}.env")


def _choose(campaign: Campaign, selection: Selection, file: Path) -> list[Candidate]:
    admitted: list[Candidate] = []
    for dataset in campaign.datasets:
        found = list(candidates(dataset, file.parent))
        if not found:
            raise Refusal(
                f"{file.parent / dataset.path} holds no tasks.",
                "A dataset is a folder of task folders, each with task.toml, instruction.md and tests/test.sh.",
            )
        if not (kept := select_tasks(found, dataset)):
            raise Refusal(
                f"{file}: the selection matches none of the {len(found)} tasks in {dataset.path}.",
                f"Widen `include`, `exclude` or the metadata filters. The first task is {found[0].names[0]}.",
            )
        admitted += kept
    if not (chosen := select_tasks(admitted, selection)):
        raise Refusal(
            f"The selection matches none of the campaign's {len(admitted)} tasks.",
            f"Widen the options. The first task is {admitted[0].names[0]}.",
        )
    name, count = Counter(each.names[0] for each in chosen).most_common(1)[0]
    if count > 1:
        sources = " and ".join(each.source for each in chosen if each.names[0] == name)
        raise Refusal(f"{sources} are both named {name}.", "Rename or exclude one.")
    return chosen


def _resolve_all(chosen: list[Candidate], base: Path, campaign: Campaign) -> list[Task]:
    tasks, problems = [], []
    for candidate in chosen:
        try:
            tasks.append(resolve_task(candidate, base, campaign.sandbox))
        except Refusal as refusal:
            problems.append(f"{refusal.cause} {refusal.mend}".strip())
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise Refusal("\n".join(problems[:_PROBLEMS_SHOWN]), f"And {more} more tasks." if more > 0 else "")
    return tasks


def _inputs(campaign: Campaign, tasks: list[Task], file: Path) -> Iterator[Input]:
    def frozen(key: str, source: str) -> Input:
        if not (file.parent / source).exists():
            raise Refusal(f"{file}: `{key}` names {source}, which does not exist.", "Paths start at the campaign file.")
        return Input(source=source, digest=content_of(file.parent / source).digest())

    for name, arm in campaign.arms.items():
        for mount in arm.mounts:
            _require_no_answers(file, name, mount.source, tasks)
            yield frozen(f"arms.{name}.mounts", mount.source)
        if arm.script:
            yield frozen(f"arms.{name}.script", arm.script)
            Script.parse(read_toml(file.parent / arm.script), str(file.parent / arm.script))
    for rule in campaign.approvals:
        if rule.reply_file:
            yield frozen(f"approvals.{rule.name}.reply_file", rule.reply_file)


def _require_no_answers(file: Path, arm: str, source: str, tasks: list[Task]) -> None:
    mounted = (file.parent / source).resolve()
    for task in tasks:
        tests = (file.parent / task.source / "tests").resolve()
        if tests.is_relative_to(mounted) or mounted.is_relative_to(tests):
            raise Refusal(
                f"{file}: `arms.{arm}.mounts` would show the agent the tests of {task.name}.",
                "Mount a folder that holds only the agent.",
            )


def _replies(campaign: Campaign, base: Path) -> Iterator[tuple[str, str]]:
    for rule in campaign.approvals:
        if rule.reply_file:
            if not (text := read_text(base / rule.reply_file)).strip():
                raise Refusal(f"{base / rule.reply_file} is empty.", f"Write the reply of rule {rule.name} there.")
            yield rule.name, text
        elif rule.reply:
            yield rule.name, rule.reply
