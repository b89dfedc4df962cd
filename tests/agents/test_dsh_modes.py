"""The team and the supervisor, with the real DSH in Docker. The supervisor is a stand-in."""

from pathlib import Path

import pytest

from support.campaigns import rule
from support.dsh import FINISH_GOAL, PATIENCE_SEC, PROPOSE, WORK, scenario, trial_of, use
from support.models import KINDS

pytestmark = [pytest.mark.xdist_group("dsh-modes"), pytest.mark.timeout(PATIENCE_SEC)]
STAND_IN = [str(Path(__file__).with_name("stand_in_supervisor"))]
STAGE, SAY = use("task_plan", stage="Write the number"), {"say": "Over to you."}
WORKER = [
    {"when": "You are teammate", "turn": 0, "delay_sec": 3, **WORK},
    {"when": "You are teammate", "say": "It is written."},
]


def hire(name):
    return use("spawn_teammate", name=name, description="Writes", prompt="Write 42 to answer.txt.")


def verdict(word):
    return {"when": "Give your verdict", "say": word}


trial = trial_of(
    {
        "team": scenario("team", PROPOSE, hire("worker"), hire("second"), SAY, SAY, *FINISH_GOAL, aside=WORKER),
        "unplanned": scenario("team", WORK, *FINISH_GOAL),
        "supervisor": scenario(
            "supervisor",
            STAGE,
            WORK,
            aside=[verdict("PASS") | {"model": "judge"}],
            plugins=STAND_IN,
            model=["supervisor", "judge"],
        ),
        "doubted": scenario("supervisor", STAGE, WORK, aside=[verdict("Ask a person.")], plugins=STAND_IN),
        "cut-short": scenario("supervisor", STAGE, {"say": "Now", "stop": "max_tokens"}, plugins=STAND_IN),
        "preapproved": scenario(
            "supervisor", STAGE, WORK, aside=[verdict("PASS")], plugins=STAND_IN, patches=["preapproved.yml"]
        ),
    },
    files={"preapproved.yml": "- {id: task-supervisor, config: {executionApproval: after-review}}"},
    approvals=[rule(by="script", max=1)],
    constraints={"no_write_before_approval": True},
)


def usage(trial, arm):
    return {kind: trial.results[arm]["usage"][kind] for kind in KINDS}


def calls_by_role(trial, arm):
    return {role: spend["calls"] for role, spend in trial.results[arm]["usage"]["by_role"].items()}


def test_a_lead_plans_then_waits_for_its_one_worker_then_completes_its_goal(trial):
    assert trial.results["team"]["verdict"] == "pass"
    assert trial.moves("team") == [(1, "delivered"), (1, "applied")]
    hires = [each["status"] for each in trial.events("team", "tool") if each["title"].startswith("spawn_teammate")]
    assert hires == ["in_progress", "completed", "in_progress", "failed"]
    assert not trial.tools("team") & {"subagent", "subagent_fork", "workflow"}


def test_the_workers_tokens_log_and_words_are_its_own(trial):
    assert usage(trial, "team") == trial.billed("team")
    assert calls_by_role(trial, "team") == {"main": len(trial.calls("team")) - 2, "subagent": 2}
    [(worker, said)] = [(each["child"], each["text"]) for each in trial.events("team", "message") if each["child"]]
    assert said == "It is written."
    assert set(trial.logs("team")) == {worker, trial.events("team", "session")[0]["session"]}


def test_a_lead_that_skips_the_plan_has_not_finished(trial):
    assert trial.ending("unplanned") == ("no_progress", "no_plan")


def test_the_supervisors_plan_is_approved_and_its_review_is_awaited(trial):
    assert trial.results["supervisor"]["verdict"] == "pass"
    assert "1. Write the number" in trial.request("supervisor")["text"]
    assert trial.moves("supervisor") == [(1, "delivered"), (1, "applied")]
    assert "task_plan" in trial.tools("supervisor")
    assert not trial.tools("supervisor") & {"exit_plan_mode", "create_goal", "spawn_teammate"}


def test_the_reviewer_has_the_second_model_and_a_log_of_its_own(trial):
    assert usage(trial, "supervisor") == trial.billed("supervisor", "judge")
    assert calls_by_role(trial, "supervisor") == {"main": 3, "reviewer": 1}
    assert len(trial.calls("judge")) == 1
    [review] = [log for name, log in trial.logs("supervisor").items() if name.startswith("task-review-")]
    assert "PASS" in str(review)


def test_a_supervisor_that_pauses_for_a_person_is_not_resumed(trial):
    assert trial.ending("doubted") == ("waiting", "supervisor_decision")


def test_a_supervised_task_that_stops_while_active_is_sealed(trial):
    assert trial.ending("cut-short") == ("limit", "max_tokens")


def test_a_plan_that_the_supervisor_approves_itself_is_not_approved_twice(trial):
    assert trial.ending("preapproved") == ("completed", None)
    assert trial.events("preapproved", "request") == []
