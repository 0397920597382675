/** A one-shot run owes no footer, and GATES_FOOTER says when else one is owed. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { payload, run, stop, write } from "../support/process.ts";
import { FOOTER_GATE, RUNNER } from "../support/project.ts";
import { LINK, LONG_EN } from "../support/samples.ts";
import { type Call, prompt, reply, toolCall, transcript } from "../support/transcript.ts";

const INSIDE_ONE_SHOT = { CLAUDE_CODE_ENTRYPOINT: "sdk-cli" };
const claude = (entrypoint: string) => ({ transcript_path: transcript([{ ...prompt("Go.", "p1"), entrypoint }]) });

function codex(...triggers: string[]) {
  const rows = triggers.map((turn_trigger) => ({
    payload: { type: "task_started", turn_attribution: { turn_trigger } },
  }));
  return { turn_id: "t1", transcript_path: transcript(rows) };
}

function droid(name: string) {
  const transcript_path = transcript([prompt("Go.")]);
  write(join(transcript_path, "../transcript.settings.json"), { tags: [{ name }] });
  return { message_id: "m1", transcript_path };
}

function copilot(content: string) {
  const rows = [{ type: "system.message", data: { content } }];
  return { stopReason: "end_turn", transcript_path: transcript(rows) };
}

const RUNS: [name: string, payload: object, decision: string, env?: Record<string, string>][] = [
  ["claude -p", claude("sdk-cli"), "pass"],
  ["claude -p under GATES_FOOTER=always", claude("sdk-cli"), "block", { GATES_FOOTER: "always" }],
  ["claude -p with no saved session", { transcript_path: "/nowhere.jsonl" }, "pass", INSIDE_ONE_SHOT],
  ["Claude Code's terminal, started from a one-shot run", claude("cli"), "block", INSIDE_ONE_SHOT],
  ["a payload piped in by hand from a one-shot run", {}, "block", INSIDE_ONE_SHOT],
  ["codex exec", codex("user", "exec"), "pass"],
  ["Codex's terminal, resuming an exec session", codex("exec", "user"), "block"],
  ["droid exec", droid("exec"), "pass"],
  ["Droid with another tag", droid("review"), "block"],
  ["copilot -p", copilot("You are running in non-interactive mode."), "pass"],
  ["Copilot's terminal", copilot("You are an assistant."), "block"],
  ["pi -p", { outcome: "completed", mode: "print" }, "pass"],
  ["pi's terminal", { outcome: "completed", mode: "tui" }, "block"],
];

for (const [name, more, decision, env] of RUNS) {
  test(`a long reply with no footer, in ${name}: ${decision}`, async () => {
    assert.equal((await stop(FOOTER_GATE, payload(LONG_EN, more), { env })).decision, decision);
  });
}

test("a one-shot run is not given the footer's rule, unless GATES_FOOTER=always", async () => {
  const input = { session_id: "s1", hook_event_name: "SessionStart", transcript_path: "/nowhere.jsonl" };
  const rulesUnder = async (env: Record<string, string>) => (await run(RUNNER, [], { input, env })).stdout;
  assert.deepEqual((await rulesUnder(INSIDE_ONE_SHOT)).match(/^### .*/gm), ["### url-account", "### done-claim"]);
  assert.match(await rulesUnder({ ...INSIDE_ONE_SHOT, GATES_FOOTER: "always" }), /### footer/);
});

test("replay knows a one-shot run too", async () => {
  const turnBy = (entrypoint: string) => [prompt("Go."), reply(LONG_EN)].map((row) => ({ ...row, entrypoint }));
  const { stdout } = await run(RUNNER, ["replay", transcript([...turnBy("cli"), ...turnBy("sdk-cli")])]);
  assert.match(stdout, /footer: 2 judged, 1 blocked/);
});

test("Copilot gets a notice as a progress line, except where that would land in the output", async () => {
  const outputIn = async (content: string) =>
    (await stop(RUNNER, payload(`${LINK} (account unknown)`, copilot(content)))).stdout;
  assert.match(await outputIn("You are an assistant."), /^\{"type":"progress","message":"stop-gates: account unknown/);
  assert.doesNotMatch(await outputIn("You are running in non-interactive mode."), /progress/);
});

const TURNS: [calls: Call[], decision: string][] = [
  [[], "pass"],
  [[{ name: "Read", file: "a.ts" }, { name: "Bash", command: "cd src && git log -3 | head 2>/dev/null" }], "pass"],
  [[{ name: "Edit", file: "a.ts" }], "block"],
  [[{ name: "Bash", command: "cat a.md > b.md" }], "block"],
  [[{ name: "Bash", command: "sed -n 1,9p a.md" }, { name: "read_file", file: "a.ts" }], "pass"],
  [[{ name: "Bash", command: "sed -Ei s/a/b/ a.md" }], "block"],
  [[{ name: "delete_file", file: "a.ts" }], "block"],
  [[{ name: "Bash", command: "npm test" }], "block"],
];

for (const [calls, decision] of TURNS) {
  test(`under GATES_FOOTER=after-work, ${JSON.stringify(calls)}: ${decision}`, async () => {
    const input = payload(LONG_EN, { transcript_path: transcript([prompt("Go.", "p1"), ...calls.flatMap(toolCall)]) });
    assert.equal((await stop(FOOTER_GATE, input, { env: { GATES_FOOTER: "after-work" } })).decision, decision);
  });
}
