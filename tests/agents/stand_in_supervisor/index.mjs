// Stands in for the Task Supervisor plugin. It has that plugin's outer form (the command, the route, the phases and
// the records in the log) and none of its judgement: one plan, one turn of work, and one review that says PASS or not.
import { randomUUID } from "node:crypto";
import { createUserMessage } from "@deepseek-ai/dsh-llm";
import { childSessionMeta } from "@deepseek-ai/dsh-subagent";
import { defineTool } from "@deepseek-ai/dsh-tools";

export const inject = ["agents", "commands", "connection", "tools"];

const message = (text, source = { kind: "task-supervisor" }) =>
  createUserMessage({ content: [{ type: "text", text }], source });
const latest = (agent, type) => agent.session.snapshotEvents().findLast((event) => event.type === type)?.data;

export function apply(ctx, config = {}) {
  let main, task, armed = false, reviewing = false;

  function record(namespace, kind, payload) {
    const carrier = message(kind, { kind: "task-supervisor-record", record: { namespace, kind, payload } });
    main.inbox.append("next-step", carrier);
    main.inbox.remove(carrier.id);
  }

  function change(facts) {
    task = { ...task, ...facts, revision: (task?.revision ?? 0) + 1 };
    armed = ["planning", "active"].includes(task.phase);
    record("dsh-task-supervisor", "state", task);
  }

  function approve() {
    change({ phase: "active", approvedPlanVersion: task.planVersion });
    main.followup(message("Carry out the approved stages."));
  }

  async function review() {
    reviewing = true;
    change({ phase: "reviewing" });
    // The real plugin gathers evidence here, while every session is idle.
    await new Promise((resolve) => setTimeout(resolve, 2000));
    const reviewerSessionId = `task-review-${randomUUID()}`;
    record("dsh-task-supervisor-review", "job", { reviewerSessionId });
    const handle = await ctx.agents.create({
      sessionId: reviewerSessionId,
      parentAgent: main,
      meta: childSessionMeta(main, 1, false),
      agentOptions: config.reviewerModel ?? main.session.requestHeader().config,
    });
    handle.agent.followup(message("Give your verdict on the work."));
    await handle.agent.whenIdle();
    const passed = JSON.stringify(latest(handle.agent, "assistant/message")).includes("PASS");
    await handle.dispose();
    change(passed ? { phase: "complete" } : { phase: "paused", pauseReason: "decision" });
    reviewing = false;
  }

  ctx.commands.register({
    name: "task",
    description: "Start a supervised task",
    input: { hint: "new <objective>" },
    handler({ agent, rawInput }) {
      main = agent;
      const objective = rawInput.trim().replace(/^new\s+/, "");
      change({ id: randomUUID(), objective, enabled: true, phase: "planning", requirementsVersion: 1, planVersion: 0 });
      main.followup(message(objective));
      return { kind: "success", text: "Started." };
    },
  });

  ctx.tools.register(defineTool({
    name: "task_plan",
    description: "Submit a plan of one stage.",
    parameters: { stage: { type: "string", required: true } },
    output: { schema: { type: "json" }, render: () => [{ type: "text", text: "Submitted." }] },
    async execute({ stage }, call) {
      const plan = { criteria: [{ id: "c", text: task.objective }], stages: [{ id: "s", title: stage }] };
      change({ ...plan, phase: "awaiting-approval", planVersion: task.planVersion + 1 });
      call.concludeTurn();
      return {};
    },
  }));

  async function carryOn() {
    await main.whenIdle();
    armed = false;
    if (latest(main, "turn/end").reason.kind !== "completed") return;
    if (task.phase === "active") await review();
    else if (task.phase === "awaiting-approval" && config.executionApproval === "after-review") approve();
  }
  ctx.on("agent/status", ({ agent, status }) => void (agent === main && status === "idle" && carryOn()));

  ctx.effect(() => ctx.connection.fetch.register({
    path: "/api/task-supervisor",
    methods: ["GET", "POST"],
    requestBody: "buffered",
    async fetch(request) {
      const actions = task.phase === "awaiting-approval" ? ["approve"] : [];
      if (request.method === "POST") {
        const { action, taskId, revision } = await request.json();
        if (taskId !== task.id || revision !== task.revision || !actions.includes(action)) {
          return Response.json({ error: "stale" }, { status: 409 });
        }
        approve();
      }
      return Response.json({ task, armed, reviewing, actions });
    },
  }));
}
