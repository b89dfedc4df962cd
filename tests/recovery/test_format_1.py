"""A campaign that format 1 wrote, which every later version must open. Never regenerate it to make this pass.

It holds a gate, approvals by an operator and a script, a lost attempt, a retry, a torn line, a pause on low disk,
an amendment and a cancelled run.
"""

import json
import shutil
from pathlib import Path

import pytest
from recovery.steering import contents

KEPT = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture
def campaign(project):
    made = project.campaign()
    shutil.copytree(KEPT / "campaign", made.dir)
    return made


def as_far_as(recorded, found):
    """Later versions may add keys."""
    if isinstance(recorded, dict):
        return {key: as_far_as(value, found[key]) for key, value in recorded.items()}
    if isinstance(recorded, list):
        return [as_far_as(*pair) for pair in zip(recorded, found, strict=True)]
    return found


@pytest.mark.parametrize("command", ["verify", "results", "receipts"])
def test_it_gives_what_was_recorded_and_is_left_unchanged(campaign, command):
    recorded = json.loads((KEPT / f"{command}.json").read_bytes())
    assert as_far_as(recorded, campaign.json(command)) == recorded
    assert campaign.status()["state"] == "finished"
    assert contents(campaign.dir) == contents(KEPT / "campaign")
