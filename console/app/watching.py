"""File events. They are hints that make the console quick; a timer makes it right, on NFS too."""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from pathlib import Path


async def changes(folders: Collection[Path], within_ms: int) -> AsyncIterator[set[Path]]:
    """The files that changed directly in these folders. Folders are watched, since status files are replaced."""
    # Imported here to keep it off the way to the first screen.
    from watchfiles import awatch

    if not folders:
        return
    # A folder may have gone, or the host's limit on watches may be reached.
    with suppress(OSError, RuntimeError):
        watcher = awatch(
            *folders, watch_filter=None, recursive=False, debounce=within_ms, step=min(within_ms // 2, 200)
        )
        async for batch in watcher:
            yield {Path(path) for _, path in batch}
