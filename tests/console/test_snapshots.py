"""Whole screens as text. After a deliberate change, run with WATCHBILL_UPDATE_SNAPSHOTS=1 and read the diff."""

import os
from pathlib import Path

import pytest

from .driving import LARGE, SMALL, at_stage

TOUR = {
    "wall": [],
    "table": ["2"],
    "grid": ["3"],
    "results": ["6"],
    "attempt": ["2", "down", "down", "enter", "2"],
    "approval": ["a", "2", "y"],
}


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "160x48"])
async def test_screens_look_as_they_did(busy, size):
    async with at_stage(busy, size) as seat:
        for name, keys in TOUR.items():
            # The digest moves with every default that the protocol gains.
            text = (await seat.press(*keys)).replace(busy.ledger.version.digest[:6], "digest") + "\n"
            path = Path(__file__).with_name("snapshots") / "{}-{}x{}.txt".format(name, *size)
            if os.environ.get("WATCHBILL_UPDATE_SNAPSHOTS"):
                path.write_text(text, encoding="utf-8")
            assert text == path.read_text(encoding="utf-8"), name
