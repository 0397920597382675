/** Hosts change their formats. What a reader no longer understands must never turn into a fact against a reply. */
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { judge, recordOf, type Step } from "../done-claim-gate.ts";
import { newFolder, write } from "./support/process.ts";
import { below, pick, some } from "./support/random.ts";
import { fixture } from "./support/samples.ts";
import { jsonl, prompt, row, toolCall, transcript } from "./support/transcript.ts";

const ROUNDS = 40;

/** With an evidence line, only an accusation blocks. */
const CLAIMS = [
  "All tests pass.",
  "Fixed.",
  "Done.",
  "I edited a.ts.",
  "99 tests pass.",
  "The build passes.",
  "Pushed.",
]
  .map((claim) => `${claim}\nEvidence: read the output`);

/** The name of a row's type, or of a type inside it: a payload's, an item's, a block's or a message's role. */
const TYPE = /"(?:type|role)":"[^"]+"/g;

/** What shows that a call was made: its id, the user's own command, or a summary that stands for some. */
const TRACE = /(?<="(?:call_id|toolCallId|tool_use_id)":)"[^"]+"|"bashExecution","command"|"isCompactSummary"/g;

function accusedBy(record: Iterable<Step>): string[] {
  return CLAIMS.filter((claim) => judge(claim, { record }).missing.length);
}

function transcriptsUnder(folder: string): string[] {
  return readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".jsonl")).sort();
}

/** Renames some of these types, or drops every row that has one of them. */
function damageTo(types: string[]) {
  const dropped = below(2) ? pick(types) : undefined;
  const renamed = dropped ? [] : [pick(types), ...some(3, () => pick(types))];
  const apply = (lines: string[]) =>
    lines.filter((line) => !dropped || !line.includes(dropped))
      .map((line) => line.replace(TYPE, (type) => renamed.includes(type) ? type.replace(/[^"]+"$/, 'x"') : type));
  return { apply, dropped, name: dropped ? `dropping ${dropped}` : `renaming ${renamed}` };
}

/** Damages all the files of a session alike, and judges the first. A lone file may be cut before one of its steps. */
function tryOn(files: string[]): void {
  const whole = files.map((file) => readFileSync(file));
  const cuts = files.length > 1
    ? []
    : [...recordOf(files[0]!)].map((step) => (step as { start?: number }).start).filter(Boolean);
  const recordFrom = (texts: string[][]) => {
    texts.forEach((lines, index) => write(files[index]!, jsonl(lines)));
    return [...recordOf(files[0]!)];
  };
  for (let round = 0; round < ROUNDS; round++) {
    const cut = below(2) ? pick(cuts) : undefined;
    const texts = whole.map((bytes) => bytes.toString("utf8", 0, cut).trim().split("\n"));
    const damage = damageTo([...new Set(texts.join().match(TYPE))]);
    const spared = below(2) ? below(texts[0]!.length) : 0; // a session may be resumed in a newer version
    const damaged = texts.map((lines) => [...lines.slice(0, spared), ...damage.apply(lines.slice(spared))]);
    const isTraceless = damage.dropped && texts.join().match(TRACE)?.some((trace) => !damaged.join().includes(trace));
    if (isTraceless) continue; // no reader can know of a call that has left no row at all

    const deserved = accusedBy(recordFrom(texts).filter((step) => "start" in step)); // less the gap for a turn not yet written
    const created = accusedBy(recordFrom(damaged)).filter((claim) => !deserved.includes(claim));
    assert.deepEqual(created, [], `${damage.name} in rows ${spared} to ${texts[0]!.length}`);
  }
}

for (const name of transcriptsUnder(fixture("")).filter((each) => each.endsWith(".transcript.jsonl"))) {
  test(`${name}: no renamed or dropped type of row creates an accusation`, () => {
    const text = readFileSync(fixture(name), "utf8").replaceAll('echo \\"1 failed\\"; exit 3', "npm test");
    tryOn([write(join(newFolder(), "t.jsonl"), text)]);
  });
}

for (const name of readdirSync(fixture("subagents"))) {
  test(`subagents/${name}: no renamed or dropped type of row creates an accusation`, () => {
    const folder = newFolder();
    cpSync(fixture(`subagents/${name}`), folder, { recursive: true });
    const files = transcriptsUnder(folder).map((file) => join(folder, file));
    const runsTests = (file: string) => Number(readFileSync(file, "utf8").includes("npm test"));
    tryOn(files.sort((a, b) => runsTests(a) - runsTests(b))); // the parent first
  });
}

test("a result whose call was not read is of a call that may have done anything", () => {
  const red = toolCall({ name: "Bash", command: "npm test", output: "1 failed in 1s", error: true });
  const [, orphan] = toolCall({ name: "Bash" });
  const codesAfter = (...rows: unknown[]) =>
    judge("All tests pass.", { record: recordOf(transcript([prompt("Go.", "p1"), ...rows]), "p1") }).codes;
  assert.deepEqual([codesAfter(...red), codesAfter(...red, orphan), codesAfter(orphan)], [
    ["failed"],
    undefined,
    undefined,
  ]);
});

test("on every host, a row that is not understood and may be of a call is a gap", () => {
  const rows = [
    { type: "new", uuid: "1", message: { content: [] } },
    { payload: { type: "local_shell_call", call_id: "1" } },
    { payload: { type: "item_completed", item: { type: "NewTool", id: "1" } } },
    { type: "new", toolCalls: [] },
    { type: "user", content: [{ functionResponse: { id: "1" } }] },
    { type: "assistant", message: { parts: [{ newCall: {} }] } },
    { type: "new", data: { toolCallId: "1" } },
    { type: "assistant.message", data: { toolRequests: [{ toolCallId: "1" }] } },
    { type: "message", message: { role: "new", timestamp: 1 } },
    { type: "message", message: { role: "new", content: [{}] } },
  ];
  for (const each of rows) {
    const record = [...recordOf(transcript([prompt("Go.", "p1"), each]), "p1")];
    assert.equal(record[0]!.kind, "gap", JSON.stringify(each));
  }
});

test("a new type of bookkeeping is no gap, so it switches nothing off", () => {
  const looked = [prompt("Go.", "p1"), ...toolCall({ name: "Bash", command: "ls" })];
  const news = [
    { type: "new-state", sessionId: "s", total: 3 },
    { type: "api-request-blob", message: { role: "user", content: "a copy" } },
    { type: "event_msg", payload: { type: "new_count", total: 3 } },
    { type: "session.new_record", data: { total: 3 } },
  ];
  for (const each of news) {
    assert.ok(accusedBy(recordOf(transcript([...looked, each]))).includes(CLAIMS[0]!), each.type);
  }
  assert.deepEqual(accusedBy(recordOf(transcript([...looked, row("new-speaker", "Hello.")]))), []);
});

test("an edit whose file cannot be read is an unknown call", () => {
  const call = { type: "tool_use", id: "1", name: "create_file", input: { where: "a.ts", content: "x" } };
  assert.equal([...recordOf(transcript([row("assistant", [call])]))].find(({ tool }) => tool)!.kind, "other");
});
