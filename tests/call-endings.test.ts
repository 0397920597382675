/** How a call ended, on every host: from trimmed captures of the real CLIs, in which the agent runs `npm test`. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { judge, recordOf } from "../done-claim-gate.ts";
import { fixture } from "./support/samples.ts";
import { transcript } from "./support/transcript.ts";

type Edit = (text: string) => string;

const same: Edit = (text) => text;
const swap = (from: string | RegExp, to: string): Edit => (text) => text.replaceAll(from, to);

/** The capture up to the first row that holds this. */
const upTo = (sign: string): Edit => (text) => text.slice(0, text.lastIndexOf("\n", text.indexOf(sign)));

function recordIn(name: string, edit: Edit) {
  return recordOf(transcript([edit(readFileSync(fixture(`${name}.transcript.jsonl`), "utf8"))]));
}

const FACTS = { failed: /`npm test.*` failed/, denied: /was denied or could not start/, running: /still running/ };

/** What happened, the capture, and the status of its last command. A claim that rests on that alone gets the fact. */
const ENDINGS: [what: string, capture: string, edit: Edit, status: keyof typeof FACTS | "ok" | undefined][] = [
  ["exit 3", "claude/endings", upTo('"id":"call_3"'), "failed"],
  ["a deny rule", "claude/denied", same, "denied"],
  ["sent to the background", "claude/endings", upTo("<task-notification>"), "running"],
  ["a notice of its failure", "claude/endings", same, "failed"],
  ["a notice that it was killed", "claude/endings", swap("<status>failed", "<status>killed"), undefined],

  ["exit 3", "codex/endings", upTo("require_escalated"), "failed"],
  ["no approval", "codex/endings", upTo("-- slow"), "denied"],
  ["it outlasts its call", "codex/endings", upTo("write_stdin"), "running"],
  ["it ends later", "codex/endings", same, "failed"],
  ["no approval, in a script", "codex/code-mode-endings", upTo("-- slow"), "denied"],
  ["declined, in a script", "codex/code-mode-endings", swap(/"failed","agg[^}]*/g, '"declined"'), "denied"],
  ["a status that is not known", "codex/code-mode-endings", swap(/"failed","agg[^}]*/g, '"lost"'), undefined],
  ["exit 0", "codex/v0.144-endings", upTo("-- red"), "ok"],
  ["exit 3", "codex/v0.144-endings", upTo("require_escalated"), "failed"],
  ["no approval", "codex/v0.144-endings", upTo("-- slow"), "denied"],
  ["it outlasts its call", "codex/v0.144-endings", upTo("write_stdin"), "running"],
  ["a later poll gives exit 3", "codex/v0.144-endings", same, "failed"],
  ["a later poll gives exit 0", "codex/v0.144-endings", swap("with code 3", "with code 0"), "ok"],
  ["exit 3", "codex/v0.34-endings", upTo("-- slow"), "failed"],
  ["a time-out", "codex/v0.34-endings", upTo("with_escalated"), "failed"],
  ...([
    ["exec command rejected by user", "denied"],
    ["Wall time: 2.0 seconds\\naborted by user", "failed"],
    ["words that are not known", undefined],
  ] as const).map(([words, status]): typeof ENDINGS[number] => [
    words,
    "codex/v0.144-endings",
    (text) => upTo("-- slow")(text).replace(/approval policy is[^"]*/, words),
    status,
  ]),

  ["exit 3", "gemini/endings", upTo("-- slow"), "failed"],
  [
    "a program's words of a time-out",
    "gemini/endings",
    (text) => upTo("-- red")(text).replaceAll("3 passed", "Command timed out, then 3 passed"),
    "ok",
  ],
  ["a policy", "gemini/denied", same, "denied"],
  ["the user says no", "gemini/endings", swap('"status":"success"', '"status":"cancelled"'), "denied"],
  ["sent to the background", "gemini/endings", same, "running"],
  ["words that are not known", "gemini/endings", swap("Command moved to", "It went to the"), undefined],

  ["exit 3", "qwen/endings", upTo("-- slow"), "failed"],
  ["a deny rule", "qwen/denied", same, "denied"],
  ["the user says no", "qwen/endings", swap('"status":"success"', '"status":"cancelled"'), "denied"],
  ["a time-out", "qwen/endings", upTo('"is_background":true'), "failed"],
  ["sent to the background", "qwen/endings", same, "running"],
  ["a time-out under the status success", "qwen/v0.15-endings", upTo('"is_background":true'), "failed"],
  ["the words of 0.14", "qwen/v0.15-endings", swap("Background shell", "Background command"), "running"],
  ["a signal", "qwen/v0.15-endings", (text) => upTo("-- slow")(text).replace("Code: 3", "Code: (none)"), undefined],

  ["exit 3", "copilot/endings", upTo("-- slow"), "failed"],
  ["a deny rule", "copilot/denied", same, "denied"],
  ["the user says no", "copilot/denied", swap('"code":"denied"', '"code":"rejected"'), "denied"],
  ["sent to the background", "copilot/endings", upTo("system.notification"), "running"],
  ["a notice of its failure", "copilot/endings", upTo("read_bash"), "failed"],
  ["a later read", "copilot/endings", swap(/^.*system\.notification.*$/gm, ""), "failed"],
  ["a later read that itself fails", "copilot/endings", (text) =>
    text.replace(/^.*system\.notification.*$/m, "")
      .replace(
        /"success":true,"result":\{"content":"boom\\n<shellId: 2[^"]*"/,
        '"success":false,"error":{"message":"No such shell"',
      ), undefined],

  ["exit 3", "droid/endings", upTo("-- slow"), "failed"],
  ["too little autonomy", "droid/denied", same, "denied"],
  ["a time-out with no error flag", "droid/endings", upTo("fireAndForget"), "failed"],
  ["sent to the background", "droid/endings", same, "running"],

  ["exit 3", "pi/endings", upTo("-- slow"), "failed"],
  ["an extension blocks it", "pi/denied", same, "denied"],
  ["a time-out, for nothing runs in the background", "pi/endings", same, "failed"],
  ["the user's own, exit 0", "pi/own-command", same, "ok"],
  ["the user's own, exit 3", "pi/own-command", swap('"exitCode":0', '"exitCode":3'), "failed"],
  ["the user's own, cancelled", "pi/own-command", swap('"exitCode":0,', ""), undefined],
];

for (const [what, capture, edit, status] of ENDINGS) {
  test(`${capture}: ${what} is ${status ?? "unknown"}`, () => {
    const command = [...recordIn(capture, edit)].find(({ kind }) => kind === "shell")!;
    assert.equal(command.status, status);
    const { reason = "" } = judge("Tests pass.\nEvidence: npm test", { record: [command] });
    assert.match(reason, status && status !== "ok" ? FACTS[status] : /^$/);
  });
}

test("qwen: a notice ends a background command", () => {
  const notified: Edit = (text) => {
    const notice = `<task-notification><task-id>${/bg_\w+/.exec(text)}</task-id><status>completed</status>`;
    return text + JSON.stringify({ type: "user", provenance: "system", message: { parts: [{ text: notice }] } });
  };
  assert.equal([...recordIn("qwen/endings", notified)].find(({ kind }) => kind === "shell")!.status, "ok");
});

test("copilot: news of a job says nothing of an earlier one with the same id", () => {
  const resumed: Edit = (text) => `${upTo("system.notification")(text)}\n${text}`;
  const slow = [...recordIn("copilot/endings", resumed)].filter(({ text }) => text.endsWith("slow"));
  assert.deepEqual(slow.map(({ status }) => status), ["failed", "running"]);
});

test("codex: a run that Ctrl-C ended did not fail", () => {
  const record = recordIn("codex/v0.144-endings", swap('\\"chars\\":\\"\\"', '\\"chars\\":\\"\\\\u0003\\"'));
  assert.deepEqual(judge("Tests pass.", { record }).missing, []);
});

test("codex: a patch is an edit, by its tool or through the shell, and one that does not apply has failed", () => {
  const editsIn = (name: string, edit = same) =>
    [...recordIn(name, edit)].filter(({ kind }) => kind === "edit").reverse()
      .map(({ status, changes }) => `${status} ${changes![0]!.removed}`);
  assert.deepEqual(editsIn("codex/v0.34-endings"), ["ok one();"]);
  assert.deepEqual(editsIn("codex/v0.144-endings"), ["failed nope();", "ok one();"]);
  assert.deepEqual(editsIn("codex/v0.144-code-mode"), ["ok one();"]);
  assert.deepEqual(editsIn("codex/v0.34-endings", swap("End Patch", "End Patch\\\\nEOF\\\\nnpm test")), []);
});

test("codex: a script that only patches checks nothing, and one that does more may have checked the patch", () => {
  const codesAfter = (edit: Edit) =>
    judge("Fixed.", { record: recordIn("codex/v0.144-code-mode", (text) => edit(upTo("exec_command")(text))) }).codes;
  assert.deepEqual(codesAfter(same), ["not-run"]);
  assert.deepEqual(codesAfter(swap("text(await", "await tools.update_plan(plan); text(await")), ["not-run"]);
  assert.equal(codesAfter(swap('Patch\\"));', 'Patch\\")); await tools.exec_command(check);')), undefined);
  assert.equal(codesAfter(swap("tools.apply_patch", "tools[name]")), undefined);
});

test("codex: a script whose command left no row may have run more tests", () => {
  const codesUpTo = (sign: string) => {
    const unlogged: Edit = (text) => upTo(sign)(text).replace(/^.*"source":"agent".*$/m, "");
    return judge("99 tests pass.", { record: recordIn("codex/code-mode-endings", unlogged) }).codes;
  };
  assert.deepEqual([codesUpTo("require_escalated"), codesUpTo("-- slow")], [["miscounted"], undefined]);
});

test("codex: a script is not idle while one of its two commands has left no row", () => {
  const codesAfter = (commands: string) => {
    const edit: Edit = (text) =>
      upTo("throw new")(text).replace("text(r.output);", commands).replaceAll("npm test --silent", "ls").replaceAll(
        "3 passed",
        "a.ts",
      );
    return judge("Fixed.", { record: recordIn("codex/code-mode-endings", edit) }).codes;
  };
  assert.deepEqual([codesAfter(""), codesAfter("await tools.exec_command(slowCheck);")], [["not-run"], undefined]);
});
