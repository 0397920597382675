/** The settings are read once, into checked values. A slip is told with its cause, and the default holds. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { test } from "node:test";
import { internals } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { newFolder, write } from "./support/process.ts";

/** The settings that have a value, and the slips. */
function read(content: string | Uint8Array, env = {}) {
  const folder = join(write(join(newFolder(), ".stop-gates.env"), content), "..");
  const { settings, slips } = internals.configOf(gates, folder, env);
  return { values: Object.fromEntries(Object.entries(settings).filter(([, value]) => value)), slips };
}

const SHIFT_JIS = Buffer.from([0x90, 0xdd, 0x92, 0xe8]);
const bytes = (...parts: (string | Uint8Array)[]) => Buffer.concat(parts.map((part) => Buffer.from(part)));

const GOOD: [name: string, file: string | Uint8Array, values: object][] = [
  ["lists add up", "GATES_OFF=footer\nGATES_OFF=done-claim:stale\nGATES_OFF=", {
    GATES_OFF: "footer,done-claim:stale",
  }],
  ["items may be quoted one by one", `GATES_ACCOUNTS="a.com", 'b.com=c'`, { GATES_ACCOUNTS: "a.com,b.com=c" }],
  ["a quoted value may span lines", 'GATES_ACCOUNTS="a.com,\nb.com=c" # two', { GATES_ACCOUNTS: "a.com,b.com=c" }],
  ["# in quotes is no comment", 'GATES_USER="Team #1"', { GATES_USER: "Team #1" }],
  ["an apostrophe is no quote", "GATES_USER=O'Brien\n# it's\nGATES_LANG=ja", {
    GATES_USER: "O'Brien",
    GATES_LANG: "ja",
  }],
  ["a comment's bytes spoil nothing", bytes("# ", SHIFT_JIS, "\nGATES_LANG=ja # ", SHIFT_JIS), { GATES_LANG: "ja" }],
  ["as Notepad saves it", "\ufeffGATES_MAX_BLOCKS＝３\r\n\r\n  # ours\r\nexport GATES_LANG = en\r\n", {
    GATES_MAX_BLOCKS: "3",
    GATES_LANG: "en",
  }],
];

for (const [name, file, values] of GOOD) {
  test(`the team's file: ${name}`, () => assert.deepEqual(read(file), { values, slips: [] }));
}

const SLIPS: [line: string | Uint8Array, cause: RegExp][] = [
  ["GATES_LANG=jp", /"jp" is ignored, for GATES_LANG takes ja or en/],
  ["GATES_MAX_BLOCKS=two", /"two" .* whole number/],
  ["GATES_FOOTER_MIN_CHARS=-1", /"-1" .* whole number/],
  ["GATES_EVIDENCE=1", /takes always/],
  ["GATES_OFF=plan-too-short", /takes 1, url-account, footer, done-claim or gate:code/],
  ["GATES_WARN=done-claim:notall", /the rules of done-claim are .*not-all/],
  ["GATES_ACCOUNTS=a.com=b c.com=d", /takes host/],
  ["GATES_ACCOUNTS=a.com=b|public", /takes host/],
  ["GATES_CLAIM_PHRASES=shippedGATES_OFF=1", /two settings/],
  ["GATES_STATE_DIR=/tmp", /Set it in the environment/],
  ["NODE_OPTIONS=-r x", /is no setting/],
  ["oops", /"oops" .* not NAME=value/],
  [bytes("GATES_CLAIM_PHRASES=", SHIFT_JIS), /not UTF-8/],
  [Buffer.from("GATES_OFF=1\r\n", "utf16le"), /not NAME=value in UTF-8/],
];

for (const [line, cause] of SLIPS) {
  test(`${JSON.stringify(String(line))} is told and passed over, and the line before it holds`, () => {
    const { values, slips } = read(bytes("GATES_USER=Ann\n", line));
    assert.deepEqual([values, slips.length], [{ GATES_USER: "Ann" }, 1]);
    assert.match(slips[0]!, cause);
  });
}

test("a bad item spoils no other, and a name that is no list is told when given twice", () => {
  const { values, slips } = read("GATES_OFF=fotter,footer\nGATES_LANG=en\nGATES_LANG=ja");
  assert.deepEqual(values, { GATES_OFF: "footer", GATES_LANG: "ja" });
  assert.match(slips.join(), /"fotter".*GATES_LANG is given twice/);
});

test("the environment wins, even when empty, unless it has slipped", () => {
  const env = { GATES_OFF: "", GATES_LANG: "jp", GATES_USER: "Bo" };
  const { values, slips } = read("GATES_OFF=1\nGATES_LANG=ja\nGATES_USER=Ann", env);
  assert.deepEqual([values, slips.length], [{ GATES_LANG: "ja", GATES_USER: "Bo" }, 1]);
});
