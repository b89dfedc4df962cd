"""Requests and other endings, with the real DSH under bubblewrap."""

import pytest

from support.campaigns import SOLVE, rule
from support.dsh import FINISH_GOAL, PATIENCE_SEC, PLAN, PROPOSE, WORK, bash, scenario, trial_of, use

pytestmark = [pytest.mark.xdist_group("dsh-requests"), pytest.mark.timeout(PATIENCE_SEC)]
ASK = use("ask_user_question", questions=[{"id": "n", "question": "Which number?", "options": [{"label": "42"}]}])
ESCALATE = bash(SOLVE, sandbox_permissions="danger-full-access", justification="To write the answer.")

trial = trial_of(
    {
        "rejected": scenario("plan", PROPOSE),
        "unapproved": scenario("plan", PROPOSE, WORK),
        "unplanned": scenario("plan", WORK),
        "curious": scenario("goal", ASK, ESCALATE, *FINISH_GOAL, env={"DSH_PERMISSION_MODE": "workspace-write"}),
        "endless": scenario("goal", max_rounds=2),
        "killed": scenario("goal", bash("kill -9 $PPID")),
    },
    sandbox="bubblewrap",
    approvals=[
        rule(by="script", arms=["rejected"], allow=["reject"], reply="Say which number."),
        rule("question", by="script", allow=["answer"], reply="42"),
        rule("permission", by="script"),
    ],
    limits={"wait_sec": 1},
)


def test_a_rejection_reaches_the_model_with_the_rules_reply(trial):
    assert trial.request("rejected")["text"] == PLAN
    assert trial.moves("rejected") == [(1, "delivered"), (1, "applied")]
    assert "Say which number." in str(trial.calls("rejected")[-1]["messages"])
    assert trial.ending("rejected") == ("no_progress", "rejected")


def test_a_plan_that_no_rule_covers_gets_no_answer(trial):
    assert trial.results["unapproved"]["termination"] == "waiting"
    assert len(trial.calls("unapproved")) == 1


def test_work_done_with_no_plan_is_no_completion(trial):
    assert trial.ending("unplanned") == ("no_progress", "no_plan")
    assert trial.results["unplanned"]["reward"] == 1


def test_a_question_and_a_permission_are_decided_and_applied(trial):
    assert trial.request("curious", 1)["text"] == "Which number?\n  - 42"
    assert SOLVE in trial.request("curious", 2)["text"]
    assert trial.moves("curious") == [(1, "delivered"), (1, "applied"), (2, "delivered"), (2, "applied")]
    assert trial.results["curious"]["verdict"] == "pass"


def test_a_goal_goes_on_through_idle_gaps_until_its_last_round(trial):
    assert trial.ending("endless") == ("limit", "max_rounds")
    assert [each["turn"] for each in trial.events("endless", "prompt")] == [1, 2]


def test_dshs_death_ends_the_attempt_with_its_status(trial):
    assert trial.ending("killed") == ("agent_error", "exit")
    assert "137" in trial.results["killed"]["detail"]
