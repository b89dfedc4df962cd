"""An arm's settings, patches and plugins, as the model's server sees them. The real DSH runs under bubblewrap."""

import pytest

from support.dsh import FINISH_GOAL, PATIENCE_SEC, WORK, bash, scenario, trial_of, use

pytestmark = [pytest.mark.xdist_group("dsh-settings"), pytest.mark.timeout(PATIENCE_SEC)]
PLUGIN = """
import { defineTool } from "@deepseek-ai/dsh-tools";
export const inject = ["tools"];
export function apply(ctx, { tool }) {
  const output = { schema: { type: "json" }, render: () => [] };
  ctx.tools.register(defineTool({ name: tool, description: tool, parameters: {}, output, execute: async () => ({}) }));
}
"""
ABLATION = """
- {id: tool-todo, disabled: true}
- {id: extra, config: {tool: hum}}
- {id: plan-mode, disabled: false}
"""
LONG = bash("seq 1500") | {"usage": {"input": 30_000, "output": 50}}
FORK = use("subagent_fork", description="Write", prompt="As the helper, write the answer.")
HELPER = [{"last": "As the helper", **WORK}, {"when": "You are a delegated subagent", "say": "Written."}]

trial = trial_of(
    {
        "tuned": scenario(
            "goal", WORK, *FINISH_GOAL, effort="low", topology="solo", patches=["ablation.yml"], plugins=["extra.mjs"]
        ),
        "cramped": scenario(
            "goal",
            *[bash("seq 1500")] * 6,
            LONG,
            aside=[{"when": "compacted-summary", "say": "Done."}],
            context_limit=32_000,
            max_rounds=1,
        ),
        "forking": scenario(
            "goal", {"say": "First, a thought."}, FORK, aside=HELPER, topology="subagents", max_rounds=2
        ),
        "misspelt": scenario("goal", patches=["misspelt.yml"]),
        "broken": scenario("goal", plugins=["broken.mjs"]),
    },
    sandbox="bubblewrap",
    limits={"infra_retries": 0},
    files={
        "extra.mjs": PLUGIN,
        "ablation.yml": ABLATION,
        "misspelt.yml": "- {id: tool-toddo, disabled: true}",
        "broken.mjs": 'import "no-such-package";',
    },
)


def test_effort_is_seen_on_the_wire(trial):
    assert trial.results["tuned"]["verdict"] == "pass"
    assert trial.results["tuned"]["observed"]["efforts"] == ["low"]
    assert trial.results["forking"]["observed"]["efforts"] == ["high"]


def test_topology_patches_and_plugins_change_the_tools_but_not_the_isolation(trial):
    tuned, usual = trial.tools("tuned"), trial.tools("forking")
    assert tuned - usual == {"hum"}
    assert usual - tuned >= {"todo_write", "subagent", "subagent_fork", "workflow"}
    assert "exit_plan_mode" not in tuned


def test_a_context_limit_makes_dsh_compact_and_the_compaction_is_counted(trial):
    assert "compaction" in [each["purpose"] for each in trial.events("cramped", "model_call")]
    assert any("compacted" in each["text"] for each in trial.events("cramped", "note"))
    assert trial.results["cramped"]["usage"]["input"] == trial.billed("cramped")["input"]


def test_a_forks_inherited_history_is_neither_shown_nor_counted_twice(trial):
    assert [each["text"] for each in trial.events("forking", "message") if each["child"]] == ["Written."]
    assert trial.results["forking"]["usage"]["input"] == trial.billed("forking")["input"]
    assert trial.results["forking"]["usage"]["by_role"]["subagent"]["calls"] == 2


@pytest.mark.parametrize(("arm", "culprit"), [("misspelt", "tool-toddo"), ("broken", "broken.mjs")])
def test_configuration_that_dsh_would_ignore_ends_the_attempt_before_any_call(trial, arm, culprit):
    assert trial.ending(arm) == ("infrastructure", "configuration")
    assert culprit in trial.results[arm]["detail"]
    assert trial.calls(arm) == []
