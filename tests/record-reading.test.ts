/** From transcripts to the record: subagents, rewinds, tools' kinds and hosts' frames. */
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { judge, recordOf } from "../done-claim-gate.ts";
import { newFolder, write } from "./support/process.ts";
import { fixture } from "./support/samples.ts";
import { jsonl, prompt, reply, row, toolCall, transcript } from "./support/transcript.ts";

const GREEN = { name: "Bash", command: "npm test", output: "3 passed in 1s" };
const RED = { name: "Bash", command: "npm test", output: "1 failed in 1s", error: true };
const EDIT = { name: "Edit", file: "/app/a.ts" };

/** What the record says of the tests. Only a green run that was read can show a count to be too high. */
function testsIn(file: string, turn?: string): string {
  const [code] = judge("999 tests pass.\nEvidence: saw the ticks", { record: recordOf(file, turn) }).codes ?? [];
  return code === "miscounted" ? "green" : code ?? "cannot say";
}

/** A copy of a host's capture, in which a subagent runs a green suite. Some of the suites print "exit code: 1". */
function captured(host: string) {
  const folder = newFolder();
  cpSync(fixture(`subagents/${host}`), folder, { recursive: true });
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".jsonl"))
    .map((name) => join(folder, name));
  const subagent = files.find((file) => readFileSync(file, "utf8").includes("npm test"))!;
  return { parent: files.find((file) => file !== subagent) ?? subagent, subagent };
}

for (const host of ["claude", "claude-workflow", "codex", "codex-collaboration", "gemini", "qwen", "copilot"]) {
  test(`${host}: a subagent's green run and its red run are read, and with no record nothing is said`, () => {
    const { parent, subagent } = captured(host);
    assert.equal(testsIn(parent), "green");
    const text = readFileSync(subagent, "utf8");
    write(subagent, text.replaceAll("3 passed", "1 failed, 2 passed"));
    assert.equal(testsIn(parent), "failed");
    if (subagent === parent) write(parent, text.replace(/^.*"agentId".*\n/gm, ""));
    else rmSync(subagent);
    assert.equal(testsIn(parent), "cannot say");
  });
}

test("claude: each subagent of a Workflow is read, and one that cannot be read hides its work", () => {
  const { parent, subagent } = captured("claude-workflow");
  const second = join(subagent, "../agent-second.jsonl");
  const later = readFileSync(subagent, "utf8").replaceAll('"timestamp":"2026', '"timestamp":"2027');
  write(second, later.replaceAll("3 passed", "1 failed, 2 passed"));
  assert.equal(testsIn(parent), "failed");
  write(second, "");
  assert.equal(testsIn(parent), "cannot say");
});

test("codex: the copy of its parent's calls that a subagent starts with is not its own work", () => {
  const { parent } = captured("codex-collaboration");
  const steps = [...recordOf(parent)].map(({ tool, text }) => tool ?? text).reverse();
  assert.deepEqual(steps, [
    "Do the task.",
    "exec",
    "shell",
    "spawn_agent",
    "wait_agent",
    "exec",
    "shell",
    "Tests pass.",
  ]);
});

test("codex: a web search is a search", () => {
  const rows = [{ type: "user_message", message: "Go." }, { type: "web_search_end", call_id: "ws_1" }];
  const record = recordOf(transcript(rows.map((payload) => ({ payload: { ...payload, turn_id: "t1" } }))), "t1");
  assert.deepEqual([...record].map(({ kind }) => kind), ["search", "prompt"]);
});

test("gemini: another session's subagent is not looked for", () => {
  const { parent, subagent } = captured("gemini");
  renameSync(dirname(subagent), join(parent, "../another-session"));
  assert.equal(testsIn(parent), "cannot say");
});

/** Rows stamped with a second of one minute. */
function at(second: number, rows: object[]) {
  return rows.map((each) => ({ ...each, timestamp: new Date(second * 1000).toISOString() }));
}

function withSubagent(parent: object[], own: object[]): string {
  const folder = newFolder();
  write(
    join(folder, "transcript/subagents/agent-a1.jsonl"),
    jsonl(own.map((each) => ({ ...each, isSidechain: true }))),
  );
  return transcript(parent, folder);
}

function launch(name = "Agent") {
  const [call, result] = toolCall({ name, command: "Help." });
  return [call!, { ...result, toolUseResult: { agentId: "a1" } }];
}

test("a background subagent's steps take their place by the clock", () => {
  const parent = [...at(1, [prompt("Go.", "p1")]), ...at(2, launch()), ...at(4, toolCall(GREEN))];
  assert.equal(testsIn(withSubagent(parent, at(3, toolCall(EDIT))), "p1"), "green");
  assert.equal(testsIn(withSubagent(parent, at(5, toolCall(EDIT))), "p1"), "stale");
});

test("the steps of two subagents are taken by the clock too", () => {
  const [call, result] = launch();
  const parent = [
    ...at(1, [prompt("Go.", "p1")]),
    ...at(2, [...launch(), call!, { ...result, toolUseResult: { agentId: "a2" } }]),
  ];
  const testsWithEditAt = (second: number) => {
    const file = withSubagent([...parent, ...at(9, [reply("Waiting.")])], at(4, toolCall(GREEN)));
    write(join(file, "../transcript/subagents/agent-a2.jsonl"), jsonl(at(second, toolCall(EDIT))));
    return testsIn(file, "p1");
  };
  assert.deepEqual([testsWithEditAt(3), testsWithEditAt(5)], ["green", "stale"]);
});

test("a record of an earlier moment leaves out what a subagent did after it", () => {
  const parent = [...at(1, [prompt("Go.", "p1")]), ...at(2, launch()), ...at(4, [reply("Started.")])];
  const file = withSubagent(parent, [...at(3, toolCall(GREEN)), ...at(5, toolCall(RED))]);
  const runs = [...recordOf(file, "p1", jsonl(parent).length)].filter(({ kind }) => kind === "shell");
  assert.deepEqual(runs.map(({ status }) => status), ["ok"]);
});

test("a forked skill's steps are in the record", () => {
  assert.equal(testsIn(withSubagent([prompt("Go.", "p1"), ...launch("Skill")], toolCall(GREEN)), "p1"), "green");
});

test("a subagent is read within the same byte budget", () => {
  const blob = { type: "blob", data: "x".repeat(20 << 20) };
  const file = withSubagent([prompt("Go.", "p1"), blob, ...launch()], [...toolCall(RED), blob, reply("Ran it.")]);
  assert.equal(testsIn(file, "p1"), "cannot say");
});

test("what a subagent has used of the budget is not left for earlier turns", () => {
  const blob = { type: "blob", data: "x".repeat(20 << 20) };
  const parent = [prompt("a", "p0"), ...toolCall(GREEN), blob, prompt("b", "p1"), ...launch()];
  assert.equal(testsIn(withSubagent(parent, [blob, reply("Looked.")]), "p1"), "cannot say");
});

test("a subagent's work goes on before an agent that it started itself", () => {
  const own = [...toolCall(GREEN), ...toolCall({ name: "spawn_agent" })];
  const record = recordOf(withSubagent([prompt("Go.", "p1"), ...launch()], own), "p1");
  assert.ok([...record].some(({ text }) => text === "npm test"));
});

/** Chains rows by `parentUuid`, from a row or from the root. */
function chain<Row extends { uuid: string }>(from: Row | undefined, rows: Row[]) {
  return rows.map((each, index) => ({ ...each, parentUuid: (rows[index - 1] ?? from)?.uuid ?? null }));
}

test("claude: a rewound branch counts neither for nor against", () => {
  const testsAfter = (trunk: typeof GREEN[] | typeof EDIT[], branch: typeof GREEN) => {
    const first = chain(undefined, [prompt("a", "p0"), ...trunk.flatMap(toolCall), reply("OK.")]);
    const rewound = chain(first.at(-1), [prompt("b", "p1"), ...toolCall(branch), reply("OK.")]);
    return testsIn(transcript([...first, ...rewound, ...chain(first.at(-1), [prompt("c", "p2")])]), "p2");
  };
  assert.deepEqual([testsAfter([EDIT], GREEN), testsAfter([GREEN], RED)], ["cannot say", "green"]);
});

test("claude: parallel calls fork the tree, and are no rewind", () => {
  const [call, result] = toolCall(GREEN);
  const trunk = chain(undefined, [prompt("a", "p1"), call!, result!]);
  assert.equal(testsIn(transcript([...trunk, ...chain(call, [reply("OK.")])]), "p1"), "green");
});

test("gemini: what $rewindTo takes back is left out", () => {
  const ran = (id: string, output: string, command = "npm test") => ({
    id,
    type: "gemini",
    content: "",
    toolCalls: [{
      id,
      name: "run_shell_command",
      args: { command },
      result: [{ functionResponse: { response: { output } } }],
    }],
  });
  const asked = (id: string) => ({ id, type: "user", content: [{ text: "Go." }] });
  const rows = [asked("1"), ran("2", "Output: 3 passed in 1s"), asked("3"), ran("4", "Output: x\nExit Code: 1")];
  assert.equal(testsIn(transcript(rows)), "failed");
  assert.equal(testsIn(transcript([...rows, { $rewindTo: "3" }, asked("5"), ran("6", "Output: a.ts", "ls")])), "green");
});

test("claude: a notice ends a background command, even with only the task's id", () => {
  const [call, result] = toolCall({ name: "Bash", command: "git push", background: true });
  const codesAfter = (...rows: object[]) =>
    judge("Pushed.", { record: recordOf(transcript([prompt("Go.", "p1"), call, result, ...rows]), "p1") }).codes;
  const notice = (status: string) => prompt(`<task-notification><task-id>b1</task-id><status>${status}</status>`, "p1");
  assert.deepEqual([codesAfter(), codesAfter(notice("completed")), codesAfter(notice("failed"))], [
    ["failed"],
    undefined,
    ["failed"],
  ]);
});

test("calls that share an id are each read, with their own results", () => {
  const rows = jsonl([prompt("Go.", "p1"), ...[GREEN, EDIT, RED].flatMap(toolCall)]).replace(/toolu_[\w-]+/g, "call_0");
  assert.deepEqual([...recordOf(transcript([rows]))].map(({ kind, status }) => [kind, status]).reverse(), [
    ["prompt", undefined],
    ["shell", "ok"],
    ["edit", "ok"],
    ["shell", "failed"],
  ]);
});

test("a read with a range is of a part of its file", () => {
  const isPartial = (range: object) => {
    const call = { type: "tool_use", id: "1", name: "Read", input: { file_path: "a.md", ...range } };
    return [...recordOf(transcript([row("assistant", [call])]))].some((step) => step.isPartial);
  };
  assert.deepEqual([{}, { offset: 0 }, { limit: 50 }, { view_range: [1, 9] }].map(isPartial), [
    false,
    false,
    true,
    true,
  ]);
});

test("tools go by their whole names", () => {
  const kindOf = (name: string, input = {}) =>
    [...recordOf(transcript([row("assistant", [{ type: "tool_use", id: "1", name, input }])]))].find(({ tool }) =>
      tool
    )!.kind;
  const names = [
    "update_topic",
    "mcp__planetscale__query",
    "mcp__todoist__add",
    "mcp__gh__get_latest_release",
    "mcp__x__create",
  ];
  assert.deepEqual(names.map((name) => kindOf(name)), ["inert", "other", "other", "other", "other"]);
  assert.equal(kindOf("mcp__filesystem__edit_file", { path: "a.ts" }), "edit");
  assert.equal(kindOf("mcp__ci__run_unit_tests"), "shell");
  assert.equal(kindOf("str_replace_editor", { command: "view", path: "a.ts" }), "read");
  assert.equal(kindOf("tool_call", { name: "cron_create", arguments: {} }), "inert");
});

test("copilot: a patch gives its path and size, and outdates the run before it", () => {
  const file = fixture("copilot/gpt-patch.0.transcript.jsonl");
  assert.equal(testsIn(file), "stale");
  assert.deepEqual(judge("Done.", { record: recordOf(file) }).missing, []);
});

test("gemini: its bookkeeping hides no test run", () => {
  assert.equal(testsIn(fixture("gemini/update-topic.0.transcript.jsonl")), "never-done");
});

test("rows of any shape are survived", () => {
  const values = [null, 5, "x", [null], [5], {}, { length: 1 }];
  const shapes = (value: unknown) => [
    { type: "user", message: { content: value }, toolUseResult: value },
    { type: "assistant", message: { content: [{ type: "tool_use", id: "1", name: value, input: value }] } },
    { type: "message", message: { role: "user", content: value, hookResults: value } },
    { type: "message", message: value, parentId: "1" },
    { payload: { type: "item_completed", item: value } },
    { payload: { type: "FileChange", changes: value } },
    { type: "gemini", content: value, toolCalls: value },
    { type: "tool.execution_complete", data: { result: value, error: value } },
    { type: "user.message", data: value },
    { message: { parts: value }, attachment: value },
  ];
  for (const odd of values.flatMap(shapes)) assert.equal(testsIn(transcript([odd])), "cannot say", JSON.stringify(odd));
});
