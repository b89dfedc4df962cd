"""What an agent's driver has to work with."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from watchbill.protocols.campaign import Arm
from watchbill.protocols.outcomes import Ending, ending
from watchbill.runner.attempt.clock import Clock
from watchbill.runner.attempt.desk import Desk
from watchbill.runner.attempt.recorder import Recorder
from watchbill.runner.sandboxes.interface import Process, Sandbox, SandboxFault


@dataclass(frozen=True)
class Stage:
    arm: Arm
    script: Path | None
    sandbox: Sandbox
    instruction: str
    env: Mapping[str, str]
    recorder: Recorder
    clock: Clock
    desk: Desk

    async def ending_of(self, process: Process, clean_exit: Ending) -> Ending:
        """How an agent ended whose output has closed. What befell the sandbox outranks the exit status."""
        try:
            status = await process.wait()
        except SandboxFault:
            if fate := await self.sandbox.fate(None):
                return fate
            raise
        if status == 0:
            return clean_exit
        if fate := await self.sandbox.fate(status):
            return fate
        if status in (126, 127):
            return ending("agent_error", "not_found", f"the agent exited with status {status}: a program is missing")
        return ending("agent_error", "exit", f"the agent exited with status {status}")
