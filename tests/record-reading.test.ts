/** From transcripts to the record: subagents, rewinds, tools' kinds and hosts' frames. */
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { judge, recordOf } from "../done-claim-gate.ts";
import { newFolder, write } from "./support/process.ts";
import { fixture } from "./support/samples.ts";
import { jsonl, prompt, reply, row, toolCall, transcript } from "./support/transcript.ts";

const GREEN = { name: "Bash", command: "npm test", output: "3 passed in 1s" };
const RED = { name: "Bash", command: "npm test", output: "1 failed in 1s", error: true };
const EDIT = { name: "Edit", file: "/app/a.ts" };

function findingIn(file: string, turn?: string): string {
  const blocks = (text: string) => judge(text, { record: recordOf(file, turn) }).missing.length > 0;
  return blocks("Tests pass.\nEvidence: saw 3 ticks") ? "contradicted" : blocks("Tests pass.") ? "unknown" : "backed";
}

/** A copy of a host's capture, in which a subagent runs a green suite that prints "exit code: 1". */
function captured(host: string) {
  const folder = newFolder();
  cpSync(fixture(`subagents/${host}`), folder, { recursive: true });
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".jsonl"))
    .map((name) => join(folder, name));
  const subagent = files.find((file) => readFileSync(file, "utf8").includes("npm test"))!;
  return { parent: files.find((file) => file !== subagent) ?? subagent, subagent };
}

for (const host of ["claude", "codex", "gemini", "qwen", "copilot"]) {
  test(`${host}: a subagent's green run backs a claim, its red run contradicts it, and no record says nothing`, () => {
    const { parent, subagent } = captured(host);
    assert.equal(findingIn(parent), "backed");
    const text = readFileSync(subagent, "utf8");
    write(subagent, text.replaceAll("3 passed", "1 failed, 2 passed"));
    assert.equal(findingIn(parent), "contradicted");
    if (subagent === parent) write(parent, text.replace(/^.*"agentId".*\n/gm, ""));
    else rmSync(subagent);
    assert.equal(findingIn(parent), "unknown");
  });
}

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
  assert.equal(findingIn(withSubagent(parent, at(3, toolCall(EDIT))), "p1"), "backed");
  assert.equal(findingIn(withSubagent(parent, at(5, toolCall(EDIT))), "p1"), "contradicted");
});

test("a forked skill's steps are in the record", () => {
  assert.equal(findingIn(withSubagent([prompt("Go.", "p1"), ...launch("Skill")], toolCall(GREEN)), "p1"), "backed");
});

test("a subagent is read within the same byte budget", () => {
  const blob = { type: "blob", data: "x".repeat(20 << 20) };
  const file = withSubagent([prompt("Go.", "p1"), blob, ...launch()], [...toolCall(RED), blob, reply("Ran it.")]);
  assert.equal(findingIn(file, "p1"), "unknown");
});

/** Chains rows by `parentUuid`, from a row or from the root. */
function chain<Row extends { uuid: string }>(from: Row | undefined, rows: Row[]) {
  return rows.map((each, index) => ({ ...each, parentUuid: (rows[index - 1] ?? from)?.uuid ?? null }));
}

test("claude: a rewound branch neither backs nor accuses", () => {
  const findingAfter = (trunk: typeof GREEN[] | typeof EDIT[], branch: typeof GREEN) => {
    const first = chain(undefined, [prompt("a", "p0"), ...trunk.flatMap(toolCall), reply("OK.")]);
    const rewound = chain(first.at(-1), [prompt("b", "p1"), ...toolCall(branch), reply("OK.")]);
    return findingIn(transcript([...first, ...rewound, ...chain(first.at(-1), [prompt("c", "p2")])]), "p2");
  };
  assert.deepEqual([findingAfter([EDIT], GREEN), findingAfter([GREEN], RED)], ["unknown", "backed"]);
});

test("claude: parallel calls fork the tree, and are no rewind", () => {
  const [call, result] = toolCall(GREEN);
  const trunk = chain(undefined, [prompt("a", "p1"), call!, result!]);
  assert.equal(findingIn(transcript([...trunk, ...chain(call, [reply("OK.")])]), "p1"), "backed");
});

test("gemini: what $rewindTo takes back is left out", () => {
  const ran = (id: string, output: string) => ({
    id,
    type: "gemini",
    content: "",
    toolCalls: [{
      id,
      name: "run_shell_command",
      args: { command: "npm test" },
      result: [{ functionResponse: { response: { output } } }],
    }],
  });
  const asked = (id: string) => ({ id, type: "user", content: [{ text: "Go." }] });
  const rows = [asked("1"), ran("2", "Output: 3 passed"), asked("3"), ran("4", "Output: x\nExit Code: 1")];
  assert.equal(findingIn(transcript(rows)), "contradicted");
  assert.equal(findingIn(transcript([...rows, { $rewindTo: "3" }, asked("5")])), "backed");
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
  assert.equal(findingIn(file), "contradicted");
  assert.deepEqual(judge("Done.", { record: recordOf(file) }).missing, []);
});

test("gemini: its bookkeeping hides no test run", () => {
  assert.equal(findingIn(fixture("gemini/update-topic.0.transcript.jsonl")), "contradicted");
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
    { message: { parts: value }, attachment: value },
  ];
  for (const odd of values.flatMap(shapes)) assert.equal(findingIn(transcript([odd])), "unknown", JSON.stringify(odd));
});
