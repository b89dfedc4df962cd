"""What every kind of sandbox offers."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Protocol

from watchbill.protocols.frozen import Task
from watchbill.protocols.harbor import Network
from watchbill.protocols.outcomes import Ending
from watchbill.runner.sandboxes.trees import Tree

STDOUT, STDERR = 1, 2
TESTS, SOLUTION, LOGS, VERIFIER_LOGS, TOOLS = "/tests", "/solution", "/logs", "/logs/verifier", "/opt/watchbill"
FRESH_HOME = f"{TOOLS}/home"
OPEN_FOLDERS = (LOGS, "/logs/agent", "/logs/artifacts", VERIFIER_LOGS, FRESH_HOME)
"""Every sandbox has these, and any user can write to them."""


class SandboxFault(Exception):
    """The sandbox could not do what was asked."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause

    @property
    def from_outside(self) -> bool:
        """Whether nothing that an agent did can be the reason."""
        return self.cause in ("engine_lost", "sandbox_removed", "sandbox_killed")


@dataclass(frozen=True)
class Spec:
    attempt: str
    image: str | None = None
    snapshot: str | None = None
    """Start from another sandbox's `snapshot()`. /logs/verifier is emptied."""
    workdir: str | None = None
    seed: Path | None = None
    """A folder whose content is laid into the working directory."""
    uploads: Mapping[str, Path] = field(default_factory=dict)
    """Files and folders by their place in the sandbox. Each replaces whatever was there."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    secrets: Mapping[str, Path] = field(default_factory=dict)
    """Files that are mounted with mode 0600, and so are in no snapshot."""
    env: Mapping[str, str] = field(default_factory=dict)
    network: Network = "none"
    cpus: float | None = None
    memory_mb: int | None = None
    private: Sequence[Path] = ()
    """Folders of the host that must stay out of sight."""

    @property
    def our_places(self) -> list[str]:
        return [LOGS, TOOLS, *self.uploads, *self.mounts]


@dataclass(frozen=True)
class Survey:
    """What a provider found out before anything was created."""

    images: dict[str, str]
    versions: dict[str, str]


class Process(Protocol):
    async def read(self) -> tuple[int, bytes] | None:
        """The next piece of STDOUT or STDERR; None once the process has ended, whatever its children do."""

    async def write(self, data: bytes) -> None:
        """Input that the process no longer takes is dropped."""

    def close_input(self) -> None: ...

    async def wait(self) -> int:
        """The exit status, after `read` has given None. A signal gives 128 plus its number."""


class Sandbox(Protocol):
    workdir: str
    home: str
    """Both as the sandbox's processes see them."""

    def seen_as(self, place: str) -> str:
        """One of our places, as the sandbox's processes see it. It differs only where nothing is confined."""

    async def sockets(self, count: int) -> list[socket.socket]:
        """Unconnected TCP sockets in the sandbox's network. Ask for the first before starting any process."""

    async def start(self, argv: Sequence[str], env: Mapping[str, str]) -> Process: ...

    async def fate(self, exit_status: int | None) -> Ending | None:
        """What the sandbox knows about why a process ended: killed from outside or inside, or out of memory."""

    async def halt(self) -> None:
        """End every process. On return nothing can write any more; the files remain."""

    async def read(self, path: str) -> Tree:
        """The files under a folder; none if it is missing."""

    async def workspace(self) -> tuple[Tree, Tree]:
        """The working directory as it was at the start, and as it is now."""

    async def disk_used(self) -> int:
        """Bytes written since the start."""

    async def snapshot(self) -> str: ...


class Provider(Protocol):
    async def survey(self, tasks: Sequence[Task]) -> Survey:
        """Raises a Refusal if these tasks cannot run here."""

    async def probe(self) -> list[Path]:
        """The folders that sandboxes fill. Raises a SandboxFault while none can be opened."""

    async def open(self, spec: Spec) -> Sandbox: ...

    async def sweep(self, doomed: Callable[[str], bool]) -> None:
        """Remove all that this campaign has made for the attempts that `doomed` accepts, and nothing else."""

    async def close(self) -> None: ...


def place_variables(workdir: str, place: Callable[[str], str] = str) -> dict[str, str]:
    """Set in every sandbox, so that a task can run unconfined too."""
    places = {"WATCHBILL_TESTS": TESTS, "WATCHBILL_SOLUTION": SOLUTION, "WATCHBILL_LOGS": LOGS}
    return {"WATCHBILL_WORKDIR": workdir, **{name: place(path) for name, path in places.items()}}


def entry_script(path: str) -> list[str]:
    """Through bash, which honours a shebang and does without one."""
    return ["bash", "-c", '"$0"', path]


def without(tree: Tree, workdir: str, places: Sequence[str]) -> Tree:
    """A working directory's tree, less those of these places that lie inside it."""
    paths = (path for path in map(PurePosixPath, places) if path.is_relative_to(workdir))
    inside = tuple(f"{path.relative_to(workdir)}/" for path in paths)
    return {name: entry for name, entry in tree.items() if not f"{name}/".startswith(inside)}


def through_shell(argv: Sequence[str]) -> list[str]:
    """A missing program then exits 127, apart from a sandbox that could start no process at all."""
    return ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
