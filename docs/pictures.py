"""Regenerate the pictures of the console: `python docs/pictures.py`.

They are the real console on the staged campaign that the snapshot tests use.
"""

import asyncio
import sys
import tempfile
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from rich.style import Style
from textual.strip import Strip

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.console import driving, scenes  # noqa: E402

PICTURES = {
    "wall": ((132, 32), []),
    "table": (driving.LARGE, ["2"]),
    "approval": (driving.SMALL, ["a", "y"]),
    "attempt": ((132, 26), ["2", "down", "down", "enter", "2"]),
}
CELL, LINE, MARGIN = 9, 18, 10
PAPER, INK = "#16181d", "#d5d9e0"
COLOURS = {1: "#f07178", 2: "#8fd18b", 3: "#f0c674", 5: "#c99be8", 6: "#6cc7d9"}


def svg(strips: Sequence[Strip]) -> str:
    width, height = strips[0].cell_length * CELL + 2 * MARGIN, len(strips) * LINE + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
            f' font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14.95" fill="{INK}"'
            ' xml:space="preserve" style="white-space:pre">',
            f'<rect width="100%" height="100%" rx="6" fill="{PAPER}"/>',
            *("".join(_shapes(strip, MARGIN + y * LINE)) for y, strip in enumerate(strips)),
            "</svg>\n",
        ]
    )


def _shapes(strip: Strip, top: int) -> Iterator[str]:
    left = MARGIN
    for segment in strip.simplify():
        style, width = segment.style or Style(), segment.cell_length * CELL
        colour = COLOURS.get(style.color.number if style.color else None)
        if style.reverse:
            yield f'<rect x="{left}" y="{top}" width="{width}" height="{LINE}" fill="{colour or INK}"/>'
            colour = PAPER
        if text := segment.text.rstrip():
            looks = {"fill": colour, "font-weight": style.bold and "bold", "opacity": style.dim and ".55"}
            attributes = "".join(f' {name}="{value}"' for name, value in looks.items() if value)
            # A stated length keeps the columns straight in whichever font the viewer has.
            length = width - (len(segment.text) - len(text)) * CELL
            yield f'<text x="{left}" y="{top + 14}" textLength="{length}"{attributes}>{escape(text, False)}</text>'
        left += width


async def main() -> None:
    with tempfile.TemporaryDirectory() as base, scenes.busy(Path(base)) as stage:
        for name, (size, keys) in PICTURES.items():
            async with driving.at_stage(stage, size) as seat:
                await seat.press(*keys)
                (ROOT / "docs" / "images" / f"{name}.svg").write_text(svg(seat.strips), encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(main())
