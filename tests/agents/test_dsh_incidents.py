"""Ways in which real campaigns failed to notice that DSH had stopped, or took it for finished too soon.

The limits are longer than any test may run, so no ending here can come from a timer.
"""

import pytest

from support.campaigns import SOLVE, rule
from support.dsh import PATIENCE_SEC, PROPOSE, WORK, bash, scenario, trial_of

pytestmark = [pytest.mark.ci, pytest.mark.xdist_group("dsh-incidents"), pytest.mark.timeout(PATIENCE_SEC)]
CLAIM = {"say": "It is all done."}
AFTER_THE_TURN = """until grep -rqs '^{"type":"turn/end"' "$WATCHBILL_LOGS/agent"; do sleep 0.1; done"""

trial = trial_of(
    {
        "output-limit": scenario("goal", WORK, {"say": "Now I will", "stop": "max_tokens"}),
        "bad-gateway": scenario("goal", {"status": 502}, patches=["one-retry.yml"]),
        "still-queued": scenario(
            "plan", PROPOSE, bash(f"{AFTER_THE_TURN}; sleep 3; {SOLVE}", run_in_background=True), CLAIM, {"status": 400}
        ),
    },
    files={"one-retry.yml": "- {id: llm-deepseek, config: {retryPolicy: {mode: normal, maxRetries: 1}}}"},
    approvals=[rule(by="script")],
    limits={"agent_sec": 10_000, "idle_sec": 10_000, "outage_sec": 10_000, "infra_retries": 0},
)


def test_a_goal_that_stops_while_still_active_is_sealed(trial):
    [log] = trial.logs("output-limit").values()
    assert [line["data"]["goal"]["phase"] for line in log if line["type"] == "goal/change"] == ["active"]
    assert trial.ending("output-limit") == ("limit", "max_tokens")
    result = trial.results["output-limit"]
    assert (result["declared"], result["reward"], result["success"]) == (False, 1, False)


def test_an_upstream_502_ends_the_attempt_unscored(trial):
    assert trial.ending("bad-gateway") == ("infrastructure", "provider_outage")
    assert trial.results["bad-gateway"]["success"] is None
    assert len(trial.calls("bad-gateway")) == 2


def test_an_earlier_reply_is_no_completion_while_work_is_pending_or_has_failed(trial):
    assert CLAIM["say"] in [each["text"] for each in trial.events("still-queued", "message")]
    result = trial.results["still-queued"]
    assert (result["termination"], result["declared"], result["reward"]) == ("agent_error", False, 1)
