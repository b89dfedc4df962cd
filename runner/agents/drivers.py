"""Each kind of agent: what it needs in the sandbox, and how it is driven to an ending."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from watchbill.protocols.campaign import Arm
from watchbill.protocols.outcomes import Ending, ending
from watchbill.runner.agents.stage import Stage
from watchbill.runner.sandboxes.interface import SOLUTION, TOOLS, Process, entry_script
from watchbill.state.texts import read_toml

_SCRIPTED = f"{TOOLS}/scripted.py"


def furnishings(arm: Arm, task: Path) -> dict[str, Path]:
    if arm.agent == "oracle":
        return {SOLUTION: task / "solution"}
    return {_SCRIPTED: Path(__file__).with_name("scripted.py")} if arm.agent == "scripted" else {}


async def drive(stage: Stage) -> Ending:
    if stage.arm.agent == "nop":
        return ending("completed")
    if stage.arm.agent == "oracle":
        return await _run(stage, entry_script(f"{SOLUTION}/solve.sh"), "")
    if stage.arm.agent == "command":
        return await _run(stage, stage.arm.command, stage.instruction)
    from watchbill.runner.agents.acp import AcpSession  # The protocol's schema is slow to load.

    command = ["python3", "-I", "-B", _SCRIPTED] if stage.script else stage.arm.command
    process = await stage.sandbox.start(command, stage.env)
    if stage.script:
        await process.write(json.dumps(read_toml(stage.script)["steps"]).encode() + b"\n")
    return await AcpSession(stage, process).run()


async def _run(stage: Stage, argv: Sequence[str], given: str) -> Ending:
    """The instruction goes by standard input: in a command line, an agent's own `pkill -f` could match it."""
    process = await stage.sandbox.start(argv, stage.env)
    feeding = asyncio.create_task(_feed(process, given))
    try:
        while piece := await process.read():
            stage.clock.heard()
            stage.recorder.output(*piece)
    finally:
        feeding.cancel()
    return await stage.ending_of(process, clean_exit=ending("completed"))


async def _feed(process: Process, text: str) -> None:
    await process.write(text.encode())
    process.close_input()
