"""A verifier's reward files, read as a grade. What is not a valid reward is "not graded", never 0."""

import json
import math

from watchbill.protocols.models import Stored

PASS_MARK = 1.0


class Grade(Stored):
    reward: float | None = None
    rewards: dict[str, float] = {}
    """Every number that the verifier reported."""
    problem: str | None = None
    """Why there is no reward."""
    timed_out: bool = False
    """Every try at grading ran past the verifier's limit."""
    crashed: bool = False
    """Every try ran out of time or memory, or ended its own sandbox."""


def read_grade(reward_json: bytes | None, reward_txt: bytes | None) -> Grade:
    """As in Harbor, `reward.json` wins where both files exist."""
    name, content = ("reward.txt", reward_txt) if reward_json is None else ("reward.json", reward_json)
    if content is None:
        return Grade(problem="the verifier wrote no reward file")
    if not content.strip():
        return Grade(problem=f"{name} is empty")
    try:
        text = content.decode("utf-8-sig")
        values = {"reward": float(text)} if reward_json is None else json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        return Grade(problem=f"{name} cannot be read as a reward")
    if not isinstance(values, dict):
        return Grade(problem=f"{name} is not an object")
    rewards = {
        key: value
        for key, value in values.items()
        if isinstance(value, float) and math.isfinite(value) and key.isprintable()
    }
    reward = rewards.get("reward")
    if reward is None:
        return Grade(rewards=rewards, problem=f"{name} holds no finite `reward`")
    if not 0 <= reward <= 1:
        return Grade(rewards=rewards, problem=f"{name} holds {reward:g}, which is outside 0 to 1")
    return Grade(reward=reward, rewards=rewards)
