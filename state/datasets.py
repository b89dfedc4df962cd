"""Finding the tasks in a folder, and resolving the chosen ones."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from watchbill.protocols.campaign import Dataset, Sandbox
from watchbill.protocols.errors import Refusal
from watchbill.protocols.frozen import Task
from watchbill.protocols.harbor import UNSUPPORTED_FILES, TaskFile
from watchbill.protocols.selection import Candidate, selectable_metadata
from watchbill.protocols.text import storable
from watchbill.state.inputs import content_of
from watchbill.state.texts import read_instruction, read_toml

_SIGNS_OF_A_TASK = ("task.toml", "instruction.md", "tests", "environment")


def candidates(dataset: Dataset, base: Path) -> Iterator[Candidate]:
    """Every task in the dataset's folder, valid or not, sorted by folder name."""
    root = base / dataset.path
    if not root.is_dir():
        raise Refusal(f"The dataset folder {root} does not exist.", "Correct `path`: it starts at the campaign file.")
    folders = [root] if (root / "task.toml").exists() else sorted(root.iterdir())
    for folder in folders:
        if folder is not root and folder.name.startswith("."):
            continue
        if not any((folder / sign).exists() for sign in _SIGNS_OF_A_TASK):
            continue
        if storable(folder.name) != folder.name:
            raise Refusal(f"The name of {folder} is not UTF-8.", "Rename the folder.")
        table: dict[str, Any] = {}
        with suppress(Refusal):  # Reported by `resolve_task` if the task is chosen.
            table = read_toml(folder / "task.toml")
        own_name = folder.resolve().name if folder is root else folder.name
        yield Candidate(
            dataset=dataset.name or root.resolve().name,
            source=str(PurePosixPath(dataset.path) / folder.relative_to(root)),
            names=(str(_table(table, "task").get("name", own_name)), own_name),
            metadata=selectable_metadata(_table(table, "metadata")),
        )


def resolve_task(candidate: Candidate, base: Path, sandbox: Sandbox) -> Task:
    folder = base / candidate.source
    file = TaskFile.parse(read_toml(folder / "task.toml"), str(folder / "task.toml"))
    for name, feature in UNSUPPORTED_FILES.items():
        if (folder / name).exists():
            raise Refusal(f"{folder / name} is not supported yet ({feature}).", "Exclude this task.")
    if not read_instruction(folder).strip():
        raise Refusal(f"{folder / 'instruction.md'} is empty.", "Write the task's instruction there.")
    if not (folder / "tests/test.sh").is_file():
        raise Refusal(f"{folder / 'tests/test.sh'} is missing.", "Add the verifier that writes the reward.")
    has_dockerfile = (folder / "environment/Dockerfile").exists()
    if has_dockerfile and (sandbox.kind == "local" or not file.environment.docker_image):
        raise Refusal(
            f"{folder / 'environment/Dockerfile'} would have to be built, which is not supported yet.",
            "Build it yourself, name the image as `environment.docker_image`, and use the docker sandbox.",
        )
    task = Task.resolve(
        file,
        sandbox.image if sandbox.kind == "docker" else None,
        name=candidate.names[0],
        dataset=candidate.dataset,
        source=candidate.source,
        digest=content_of(folder, task=True).digest(),
        metadata=candidate.metadata,
        seeds_workdir=(folder / "environment").is_dir() and not has_dockerfile,
        has_solution=(folder / "solution/solve.sh").is_file(),
    )
    if sandbox.kind == "docker" and task.image is None:
        raise Refusal(
            f"{folder / 'task.toml'} names no image.",
            "Set `environment.docker_image` there, or `sandbox.image` in the campaign file.",
        )
    return task


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    found = parent.get(key)
    return found if isinstance(found, dict) else {}
