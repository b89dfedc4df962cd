"""Campaigns of the real DSH. Each arm has a scripted model of its own name, so one server plays every scenario."""

import json
import os
from contextlib import closing

import pytest

from support.agents import require_agent
from support.campaigns import SOLVE, Project, until
from support.models import KINDS, ScriptedModel

PATIENCE_SEC = 900
PLAN = "# Answer\n\nWrite the number."


def use(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def bash(command, **more):
    return use("bash", command=command, description="Run it", **more)


WORK, PROPOSE = bash(SOLVE), use("exit_plan_mode", plan=PLAN)
FINISH_GOAL = [
    use("get_goal"),
    use("update_goal", goal_id="{{id}}", revision="{{revision:int}}", action="complete")
    | {"match": r'"id":"(?P<id>goal-[^"]+)","revision":(?P<revision>\d+)'},
]


def scenario(mode, *turns, aside=(), **arm):
    """`turns` answer the main session's calls in order. `aside` are replies with conditions, which come first."""
    return {"replies": [*aside, *({"turn": n} | reply for n, reply in enumerate(turns))], "arm": {"mode": mode, **arm}}


class Trial:
    def __init__(self, campaign, model):
        self.campaign, self.model = campaign, model
        self.results = campaign.by_arm()

    def ending(self, arm):
        return self.results[arm]["termination"], self.results[arm]["cause"]

    def events(self, arm, kind=None):
        return self.campaign.events(self.results[arm], kind)

    def moves(self, arm):
        return [(each["number"], each["to"]) for each in self.events(arm, "request_moved")]

    def request(self, arm, number=1):
        return json.loads((self.campaign.folder(self.results[arm]) / f"requests/{number}.json").read_text())

    def calls(self, model):
        return [body for body in self.model.requests() if body["model"] == model]

    def tools(self, model):
        return {tool["name"] for body in self.calls(model) for tool in body.get("tools", ())}

    def billed(self, *models):
        lines = [line["tokens"] for line in self.model.ledger() if line["model"] in models and line["tokens"]]
        return {kind: sum(tokens[kind] for tokens in lines) for kind in KINDS}

    def logs(self, arm):
        """DSH's own logs, as kept in the evidence, by session."""
        files = self.campaign.folder(self.results[arm]).glob("logs/agent/sessions/*/*/session.v4.jsonl")
        return {file.parent.name: [json.loads(line) for line in file.open("rb")] for file in files}


def finished(campaign):
    until(lambda: not campaign.reader().runner_alive, "the campaign's end", PATIENCE_SEC)
    return campaign.wait()


def trial_of(scenarios, sandbox="docker", files=None, **settings):
    """A module's fixture: one campaign, with an arm for each scenario."""

    @pytest.fixture(scope="module")
    def trial(tmp_path_factory):
        require_agent("dsh")
        root = tmp_path_factory.mktemp("dsh")
        replies = [{"model": name} | reply for name, each in scenarios.items() for reply in each["replies"]]
        with closing(Project(root, sandbox)) as project, ScriptedModel(root / "model", {"replies": replies}) as model:
            project.task(environment={"allow_internet": False})
            for path, content in (files or {}).items():
                project.write(path, content)
            arms = {name: {"agent": "dsh", "model": [name], **each["arm"]} for name, each in scenarios.items()}
            route = {"api": "anthropic", "base_url": model.url, "key_env": "DSH_TEST_KEY"}
            models = {name: {**route, "name": name} for arm in arms.values() for name in arm["model"]}
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(os.environ, "DSH_TEST_KEY", model.key)
                campaign = project.start(arms, models=models, flags=["--concurrency", 2], **settings)
            yield Trial(finished(campaign), model)

    return trial
