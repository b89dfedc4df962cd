"""Tasks, mounts and texts as content: listing them, their digests, and their frozen copies."""

import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from watchbill.protocols.errors import Refusal
from watchbill.protocols.models import digest_of
from watchbill.state.files import draft_of, file_digest, sync

MAX_BYTES = 8 * 1024**3
MAX_FILES = 500_000

_TASK_PARTS = ("task.toml", "instruction.md", "README.md", "environment", "tests", "solution")
_STRAYS = ("__pycache__", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~")


@dataclass(frozen=True)
class Content:
    """A file, or the entries of a folder by relative path. A mount keeps its links; a task's are followed."""

    root: Path
    entries: dict[str, Path]
    is_task: bool = False

    def digest(self) -> str:
        """For a task this is Harbor's content digest, which leaves out whether a file may be run."""
        lines = [
            b"%s\0%s\n" % (os.fsencode(name), _entry_digest(path, not self.is_task).encode())
            for name, path in sorted(self.entries.items())
            if path.is_symlink() or not path.is_dir()
        ]
        return f"sha256:{digest_of(b''.join(lines))}"

    def copy_to(self, target: Path) -> None:
        draft = draft_of(target)
        draft.parent.mkdir(exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        if self.root.is_dir():
            draft.mkdir()
        for name, path in sorted(self.entries.items()):
            if path.is_dir() and not path.is_symlink():
                (draft / name).mkdir()
                continue
            shutil.copy2(path, draft / name, follow_symlinks=False)
            if not path.is_symlink():
                sync(draft / name)
        draft.rename(target)


def content_of(root: Path, task: bool = False) -> Content:
    root = root.resolve()
    if not root.is_dir():
        return Content(root, {"": _regular(root)})
    entries: dict[str, Path] = {}
    size = 0
    for name, path in _walk(root, root, "", task, ()):
        entries[name] = path
        size += path.lstat().st_size
        if size > MAX_BYTES or len(entries) > MAX_FILES:
            raise Refusal(
                f"{root} holds more than {MAX_BYTES // 1024**3} GiB or {MAX_FILES:,} files.",
                "Inputs are copied into the campaign. Put large data in the image instead.",
            )
    return Content(root, entries, task)


def _walk(root: Path, folder: Path, prefix: str, task: bool, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    for path in folder.iterdir():
        name = prefix + path.name
        if any(fnmatchcase(path.name, stray) for stray in _STRAYS) or (task and not prefix and name not in _TASK_PARTS):
            continue
        if path.is_symlink():
            if not task:
                yield name, path
                continue
            link, path = path, Path(os.path.realpath(path))
            if not path.exists() or not path.is_relative_to(root) or path in (*above, folder):
                raise Refusal(
                    f"{link} is a link that dangles, loops or leaves its task.", "Replace it with what it points to."
                )
        if path.is_dir():
            yield name, path
            yield from _walk(root, path, f"{name}/", task, (*above, folder))
        else:
            yield name, _regular(path)


def _regular(path: Path) -> Path:
    if not path.is_file():
        raise Refusal(f"{path} is missing, or is not a regular file.", "Only files, folders and links can be frozen.")
    return path


def _entry_digest(path: Path, with_mode: bool) -> str:
    if path.is_symlink():
        return f"link:{digest_of(os.fsencode(os.readlink(path)))}"
    return file_digest(path) + ("+x" if with_mode and path.stat().st_mode & stat.S_IXUSR else "")
