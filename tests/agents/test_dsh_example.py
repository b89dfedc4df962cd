"""The example campaign, as shipped: the real DSH in Docker with no network, in Goal mode and in Plan mode."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from support.agents import require_agent
from support.campaigns import Project, until
from support.dsh import PATIENCE_SEC, Trial, finished
from support.models import KINDS, ScriptedModel
from support.needs import IMAGE

pytestmark = [pytest.mark.ci, pytest.mark.xdist_group("dsh-example"), pytest.mark.timeout(PATIENCE_SEC)]
EXAMPLE = Path(__file__).parents[2] / "examples" / "goal-vs-plan"
GOAL_TOOLS, PLAN_TOOLS = {"create_goal", "get_goal", "update_goal"}, {"exit_plan_mode"}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    require_agent("dsh")
    root = tmp_path_factory.mktemp("example")
    with (
        closing(Project(root, "docker")) as project,
        ScriptedModel(root / "model", EXAMPLE / "model.toml", None) as model,
    ):
        shutil.copytree(EXAMPLE, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
        shipped = project.file.read_text()
        project.write(
            project.file, shipped.replace("watchbill-base:latest", IMAGE).replace("http://127.0.0.1:8399", model.url)
        )
        campaign = project.start(flags=["--task", "word-count", "--concurrency", 2])
        [request] = until(campaign.approvals, "the plan", PATIENCE_SEC)
        campaign.cli("approve", request["id"])
        yield Trial(finished(campaign), model)


def test_both_modes_finish_the_task_with_no_network(trial):
    assert {arm: each["verdict"] for arm, each in trial.results.items()} == {"goal": "pass", "plan": "pass"}
    for result in trial.results.values():
        assert '"agent_network": "none"' in (trial.campaign.folder(result) / "manifest.json").read_text()
    assert trial.campaign.leftovers() == []
    trial.campaign.cli("verify")


def test_the_operator_approves_the_plan_and_the_log_bears_it_out(trial):
    [receipt] = trial.campaign.receipts()
    assert (receipt["arm"], receipt["decision"], receipt["by"]) == ("plan", "approve", "operator")
    assert trial.request("plan")["text"].startswith("# Mend words.py")
    steps = [(each["type"], each.get("to") or each.get("status")) for each in trial.events("plan")]
    order = [("request_moved", "delivered"), ("tool", "completed"), ("request_moved", "applied")]
    assert sorted(order, key=steps.index) == order


def test_token_totals_equal_the_servers_ledger(trial):
    counted = {kind: sum(each["usage"][kind] for each in trial.results.values()) for kind in KINDS}
    assert counted == trial.model.totals()
    assert counted["output"] > 0
    assert {each["observed_model"] for each in trial.results.values()} == {"deepseek-flash"}


def test_the_arms_tools_differ_only_by_their_mechanisms(trial):
    plan, goal = sorted({frozenset(tool["name"] for tool in body["tools"]) for body in trial.model.requests()}, key=len)
    assert (goal - plan, plan - goal) == (GOAL_TOOLS, PLAN_TOOLS)
    assert not [name for name in goal if name.startswith(("web_", "schedule_", "team_"))]


def test_no_model_call_carries_the_sessions_log(trial):
    assert not [key for body in trial.model.requests() for key in body if key.startswith("dsh_")]


def test_the_transcript_and_dshs_own_log_are_kept(trial):
    assert "`count_words` in `words.py`" in trial.events("plan", "prompt")[0]["text"]
    assert trial.events("goal", "message")[-1]["text"] == "The function is mended."
    done = [each for each in trial.events("goal", "tool") if each["status"] == "completed"]
    assert [each["title"].split()[0] for each in done] == ["bash", "get_goal", "update_goal"]
    assert "text.split()" in done[0]["output"]
    for arm in ("goal", "plan"):
        [(session, log)] = trial.logs(arm).items()
        assert session == trial.events(arm, "session")[0]["session"]
        assert "turn/end" in [line["type"] for line in log[-3:]]


def test_the_web_token_and_cookie_reach_no_evidence(trial):
    evidence = b"".join(path.read_bytes() for path in trial.campaign.dir.rglob("*") if path.is_file())
    assert set(re.findall(rb"\?token=(.{7})", evidence)) == {b"[token]"}
    assert b"dsh-auth-" not in evidence
