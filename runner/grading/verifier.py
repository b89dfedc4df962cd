"""Grading on an independent copy. The tests exist only there, and a grader's fault never reruns an agent."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from watchbill.protocols.rewards import Grade, read_grade
from watchbill.runner.attempt.logs import CappedLog
from watchbill.runner.grading.changes import store_files
from watchbill.runner.sandboxes.interface import (
    TESTS,
    VERIFIER_LOGS,
    Provider,
    Sandbox,
    SandboxFault,
    Spec,
    entry_script,
)
from watchbill.runner.sandboxes.providers import engine_back
from watchbill.runner.sandboxes.trees import Tree, TreeTooLarge
from watchbill.state.layout import AttemptDir

TRIES = 2
"""For a verifier that runs and gives no valid reward."""
FAULTS = 4
"""For a grading sandbox that cannot be opened, or is lost."""
MAX_OUTPUT_BYTES = 64 * 1024**2
_MAX_REWARD_BYTES = 1024**2


@dataclass(frozen=True)
class Verifier:
    provider: Provider
    spec: Spec
    env: dict[str, str]
    timeout_sec: float
    folder: AttemptDir
    note: Callable[[str], None]
    truncated: Callable[[str], None]

    async def grade(self) -> Grade:
        grades: list[Grade] = []
        for number in range(1, TRIES + FAULTS):
            try:
                grades.append(await self._try(number))
            except (SandboxFault, OSError) as fault:
                problem = f"the grader failed: {fault}"
                self.note(problem)
                await engine_back(self.provider)
                continue
            if grades[-1].reward is not None or len(grades) == TRIES:
                always = {key: all(getattr(each, key) for each in grades) for key in ("timed_out", "crashed")}
                return grades[-1].model_copy(update=always)
            self.note(f"{grades[-1].problem}; grading again")
        return Grade(problem=problem)

    async def _try(self, number: int) -> Grade:
        sandbox = await self.provider.open(self.spec)
        with suppress(OSError):  # A full disk may cost the grader's evidence, but not the grade.
            self.folder.grading(number).mkdir(parents=True)
        try:
            async with asyncio.timeout(self.timeout_sec):
                status = await self._run(sandbox, self.folder.grader_output(number))
        except TimeoutError:
            await sandbox.halt()
            return Grade(problem=f"the verifier ran past its {self.timeout_sec:g} s", timed_out=True, crashed=True)
        fate = await sandbox.fate(status)
        await sandbox.halt()
        if fate and fate.termination == "infrastructure":
            raise SandboxFault(fate.cause or "sandbox_error", fate.detail or "")
        try:
            logs = await sandbox.read(VERIFIER_LOGS)
        except TreeTooLarge as error:
            return Grade(problem=f"{VERIFIER_LOGS} cannot be read: {error}")
        kept: set[str] = set()
        with suppress(OSError):
            kept = await asyncio.to_thread(store_files, self.folder.grading(number) / "verifier", logs)
        if len(kept) < len(logs):
            self.truncated(f"{len(logs) - len(kept)} of the verifier's files were not kept")
        grade = read_grade(_reward_file(logs, "reward.json"), _reward_file(logs, "reward.txt"))
        return Grade(problem=f"while grading, {fate.detail}", crashed=True) if fate and grade.reward is None else grade

    async def _run(self, sandbox: Sandbox, output: Path) -> int:
        with CappedLog(output, MAX_OUTPUT_BYTES, self.truncated) as log:
            process = await sandbox.start(entry_script(f"{TESTS}/test.sh"), self.env)
            process.close_input()
            while piece := await process.read():
                log.write(piece[1])
            return await process.wait()


def _reward_file(logs: Tree, name: str) -> bytes | None:
    entry = logs.get(name)
    return None if entry is None else entry.content() if entry.size <= _MAX_REWARD_BYTES else b"too large"
