/** The settings are layered and checked. An invalid value is reported with its cause, and the default holds. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { test } from "node:test";
import { internals } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { newFolder, write } from "./support/process.ts";

/** The settings that have a value, and the errors. `inner` is the file of a subfolder, in which the agent works. */
function read(content: string | Uint8Array, env = {}, inner = "") {
  const folder = join(write(join(newFolder(), ".stop-gates.env"), content), "../web");
  write(join(folder, ".stop-gates.env"), inner);
  const { settings, errors } = internals.settings.loadConfig(gates, folder, env);
  return { values: Object.fromEntries(Object.entries(settings).filter(([, value]) => value)), errors };
}

const SHIFT_JIS = Buffer.from([0x90, 0xdd, 0x92, 0xe8]);
const bytes = (...parts: (string | Uint8Array)[]) => Buffer.concat(parts.map((part) => Buffer.from(part)));

const GOOD: [name: string, file: string | Uint8Array, values: object][] = [
  ["lists add up", "GATES_OFF=footer\nGATES_OFF=done-claim:stale", { GATES_OFF: "footer,done-claim:stale" }],
  ["an empty value clears a list", "GATES_OFF=footer\nGATES_OFF=\nGATES_OFF=done-claim", { GATES_OFF: "done-claim" }],
  ["0 clears a switch", "GATES_WARN=1\nGATES_WARN=0", { GATES_WARN: "0" }],
  ["a host without a dot stays a host", "GATES_ACCOUNTS=a.com=b\nGATES_ACCOUNTS=ci", { GATES_ACCOUNTS: "a.com=b,ci/" }],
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
  test(`the team's file: ${name}`, () => assert.deepEqual(read(file), { values, errors: [] }));
}

const ERRORS: [line: string | Uint8Array, cause: RegExp][] = [
  ["GATES_LANG=jp", /^Ignored GATES_LANG="jp" in .*\.stop-gates\.env\. GATES_LANG takes ja or en/],
  ["GATES_MAX_BLOCKS=two", /"two" .* whole number/],
  ["GATES_FOOTER=never", /takes always, after-work/],
  ["GATES_FOOTER_MIN_CHARS=-1", /"-1" .* whole number/],
  ["GATES_EVIDENCE=1", /takes always/],
  ["GATES_OFF=plan-too-short", /takes 1, url-account, footer, done-claim or gate:code/],
  ["GATES_WARN=done-claim:notall", /The codes are .*not-all/],
  ["GATES_ACCOUNTS=a.com=b c.com=d", /takes host/],
  ["GATES_ACCOUNTS=a.com=b|public", /takes host/],
  ["GATES_ACCOUNTS=a.com=dev-*", /takes host/],
  ["GATES_CLAIM_PHRASES=shippedGATES_OFF=1", /its own line/],
  ["GATES_STATE_DIR=/tmp", /Set it in the environment/],
  ["NODE_OPTIONS=-r x", /no such setting/],
  ["oops", /"oops" .* Write NAME=value/],
  [bytes("GATES_CLAIM_PHRASES=", SHIFT_JIS), /as UTF-8/],
  [Buffer.from("GATES_OFF=1\r\n", "utf16le"), /NAME=value, in UTF-8/],
];

for (const [line, cause] of ERRORS) {
  test(`${JSON.stringify(String(line))} is reported and ignored, and the line before it holds`, () => {
    const { values, errors } = read(bytes("GATES_USER=Ann\n", line));
    assert.deepEqual({ values, errors: errors.length }, { values: { GATES_USER: "Ann" }, errors: 1 });
    assert.match(errors[0]!, cause);
  });
}

test("a bad item spoils no other, and a repeat within one file is reported", () => {
  const { values, errors } = read("GATES_OFF=fotter,footer\nGATES_LANG=en\nGATES_LANG=ja");
  assert.deepEqual(values, { GATES_OFF: "footer", GATES_LANG: "ja" });
  assert.match(errors.join(), /GATES_LANG is set twice.*"fotter"/);
});

test("the environment wins, unless its value is empty or invalid", () => {
  const env = { GATES_OFF: "", GATES_LANG: "jp", GATES_USER: "Bo" };
  const { values, errors } = read("GATES_OFF=1\nGATES_LANG=ja\nGATES_USER=Ann", env);
  assert.deepEqual(values, { GATES_OFF: "1", GATES_LANG: "ja", GATES_USER: "Bo" });
  assert.equal(errors.length, 1);
});

test("lists add up across files and the environment, and a nearer file replaces other values in silence", () => {
  const outer = "GATES_ACCOUNTS=github.com/acme=dev\nGATES_LANG=ja\nGATES_USER=Ann\nGATES_WARN=1";
  const env = { GATES_ACCOUNTS: "github.com=public", GATES_WARN: "0" };
  assert.deepEqual(read(outer, env, "GATES_ACCOUNTS=vercel.com=ops\nGATES_LANG=en\nGATES_USER="), {
    values: {
      GATES_ACCOUNTS: "github.com/acme=dev,vercel.com=ops,github.com=public",
      GATES_LANG: "en",
      GATES_WARN: "0",
    },
    errors: [],
  });
});

test("a gate of your own that copies the settings gets them all", () => {
  const env = { GATES_USER: "Bo", GATES_TODO_LIMIT: "3" };
  let copy: Record<string, unknown> = {};
  const judge = (_: string, { settings = {} } = {}) => (copy = { ...settings }, { triggered: false, missing: [] });
  const { settings } = internals.settings.loadConfig(gates, newFolder(), env);
  internals.judging.judgeAll([{ name: "todo", judge }], "Hello.", { settings });
  assert.deepEqual({ GATES_USER: copy.GATES_USER, GATES_TODO_LIMIT: copy.GATES_TODO_LIMIT }, env);
});

/** A map as it was typed, an account that it means, and one that it does not. */
const MAPS = [
  ["github.com/acme=acme-dev,acme-ci", "acme-ci", "bob"],
  ["github.com/acme=a@example.com, b@example.com", "b@example.com", "c@example.com"],
  ["github.com/acme=acme-dev;vercel.com=bob;", "acme-dev", "bob"],
  ["github.com/acme=“acme-dev”", "acme-dev", "bob"],
  ["https://github.com/acme:acme-dev", "acme-dev", "bob"],
  ["github.com/acme=*@acme.co.jp", "sato@acme.co.jp", "sato@notacme.co.jp"],
  ["github.com/acme=bob,github.com/acme=acme-dev", "acme-dev", "bob"],
];

for (const [GATES_ACCOUNTS, right, wrong] of MAPS) {
  test(`the map ${GATES_ACCOUNTS} is read as it was meant`, () => {
    const codesAs = (account?: string) =>
      gates[0]!.judge(`https://github.com/acme/app (open as **${account}**)`, { settings: { GATES_ACCOUNTS } }).codes;
    assert.deepEqual(read("", { GATES_ACCOUNTS }).errors, []);
    assert.deepEqual({ right: codesAs(right), wrong: codesAs(wrong) }, { right: undefined, wrong: ["wrong-account"] });
  });
}
