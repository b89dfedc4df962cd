"""What a pager reads from: a row of passages, addressed by position so that none needs the ones before it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from watchbill.widgets.prose import Paragraph


class Source(Protocol):
    """Equal sources hold the same text, but for what was added at the end."""

    @property
    def when_empty(self) -> str: ...

    def size(self) -> int: ...

    def bounds(self, position: int) -> tuple[int, int]:
        """The start and the end of the passage that holds this position."""

    def read(self, start: int, end: int) -> list[Paragraph]: ...

    def leads(self, text: str, position: int, backwards: bool) -> Iterator[int | None]:
        """Positions from here on that may hold `text`, nearest first. None marks a good moment to pause."""


@dataclass(frozen=True)
class Sheet:
    """Text that is already in memory, as one passage."""

    paragraphs: list[Paragraph]
    when_empty: str = ""

    def size(self) -> int:
        return 1 if self.paragraphs else 0

    def bounds(self, position: int) -> tuple[int, int]:
        return 0, 1

    def read(self, start: int, end: int) -> list[Paragraph]:
        return self.paragraphs

    def leads(self, text: str, position: int, backwards: bool) -> Iterator[int | None]:
        return iter(())
