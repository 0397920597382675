/** Rule codes: on a verdict, in GATES_OFF and in GATES_WARN. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { type Context, internals, type Step } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { ROOT } from "./support/project.ts";
import { LINK, LONG_EN } from "./support/samples.ts";
import { FAIL, ONE_FILE, PASS } from "./support/runs.ts";
import { A, edit, PROMPT, reads, replace, sh } from "./support/steps.ts";

const { judgeAll } = internals.judging;

const lines = ({ action = "none", plan = "none (done)", session = "safe to close" } = {}) => [
  `Next for you: ${action}`,
  `What happens next: ${plan}`,
  `This session: ${session}`,
];
const ending = (...parts: string[]) => [LONG_EN, ...parts].join("\n");
const after = (...steps: Step[]): Context => ({ record: [PROMPT, ...steps].reverse() });
const [ONE, TWO, THREE] = lines() as [string, string, string];
const BARE_NONE = ending(...lines({ plan: "none" }));
const MAPPED = { settings: { GATES_ACCOUNTS: "console.cloud.google.com=ops" } };
const JOB = { jobs: [{ kind: "shell", name: "import" }] };

/** For every rule, a reply that breaks it alone. */
const BREAKING: Record<string, [text: string, context?: Context]> = {
  "url-account:no-account": [LINK],
  "url-account:wrong-account": [`${LINK} (open as **me**)`, MAPPED],
  "footer:no-footer": [ending(), JOB],
  "footer:line-missing": [ending(ONE, TWO), JOB],
  "footer:wrong-order": [ending(TWO, ONE, THREE)],
  "footer:not-adjacent": [ending(ONE, "Also this.", TWO, THREE)],
  "footer:not-last": [ending(ONE, TWO, THREE, "Bye.")],
  "footer:action-empty": [ending(...lines({ action: "" }))],
  "footer:action-vague": [ending(...lines({ action: "whatever is needed" }))],
  "footer:several-actions": [ending(...lines({ action: "approve the diff; rotate the key" }))],
  "footer:plan-too-short": [BARE_NONE],
  "footer:plan-vague": [ending(...lines({ plan: "things proceed as appropriate" }))],
  "footer:session-unclear": [ending(...lines({ session: "up to you" }))],
  "footer:no-reason": [ending(...lines({ session: "keep open" }))],
  "footer:pending-but-none": [ending("CI is still running.", ...lines())],
  "footer:running-but-close": [ending(...lines()), JOB],
  "footer:nothing-will-wake": [ending(...lines({ plan: "I'll check again in an hour" })), { jobs: [] }],
  "footer:close-not-run": [ending(...lines({ session: "closing procedure done" })), after()],
  "done-claim:no-work": ["Done."],
  "done-claim:not-run": ["Done.", after(edit(A, 80))],
  "done-claim:not-all": ["I read all the reports.", after(...reads(5))],
  "done-claim:no-evidence": ["Done.", { ...after(PASS), settings: { GATES_EVIDENCE: "always" } }],
  "done-claim:failed": ["Tests pass.", after(edit(A, 2), FAIL)],
  "done-claim:stale": ["Tests pass.", after(edit(A, 2), PASS, edit(A, 2))],
  "done-claim:partial": ["The whole suite passes.", after(ONE_FILE)],
  "done-claim:miscounted": ["All 20 tests pass.", after(PASS)],
  "done-claim:silenced": ["Tests pass.", after(FAIL, replace("/app/a.test.ts", "it(", "it.skip("), PASS)],
  "done-claim:never-done": ["Pushed.", after(sh("ls"))],
};

function verdictOf(name: string, text: string, context: Context = {}, GATES_OFF?: string) {
  const { judge } = gates.find((gate) => gate.name === name)!;
  return judge(text, { ...context, settings: { ...context.settings, GATES_OFF } });
}

test("every rule has a case here, and a line in its gate's header", () => {
  const declared = gates.flatMap(({ name, codes }) => codes!.map((code) => `${name}:${code}`));
  assert.deepEqual([...Object.keys(BREAKING), "done-claim:notice"], declared); // notices.test.ts has that one
  for (const { name, codes } of gates) {
    const [header] = readFileSync(join(ROOT, `${name}-gate.ts`), "utf8").split("*/");
    assert.deepEqual(header!.match(/(?<=^ \* {3})[a-z-]+(?= {2,}\S)/gm), codes);
  }
});

for (const [rule, [text, context]] of Object.entries(BREAKING)) {
  const [name, code] = rule.split(":") as [string, string];
  test(`${rule} fires, and is switched off by its own code and by no other`, () => {
    const others = Object.keys(BREAKING).filter((each) => each !== rule).join();
    const { codes, reason } = verdictOf(name, text, context);
    assert.deepEqual([codes, verdictOf(name, text, context, others).codes], [[code], [code]]);
    assert.doesNotMatch(reason!, /GATES_OFF/);
    const { triggered: _, ...rest } = verdictOf(name, text, context, rule);
    assert.deepEqual(rest, { missing: [] });
  });
}

/** A rule that is off, a reply that breaks it, and the rule that this reply breaks besides. */
const BEHIND: [off: string, next: string, text: string, context?: Context][] = [
  ["footer:not-adjacent", "not-last", ending(ONE, "Also this.", TWO, THREE, "Bye.")],
  ["footer:not-last", "plan-too-short", `${BARE_NONE}\nBye.`],
  ["footer:line-missing", "running-but-close", ending(THREE), JOB],
  ["footer:plan-too-short", "plan-vague", ending(...lines({ plan: "適宜" }))],
  ["footer:plan-too-short", "pending-but-none", `CI is still running.\n${BARE_NONE}`],
  ["done-claim:stale", "not-run", "Tests pass.", after(PASS, edit(A, 80))],
  ["done-claim:never-done", "not-run", "Tests pass.", after(edit(A, 80))],
  ["done-claim:miscounted", "not-all", "I read all 13 files.", after(...reads(5))],
  ["done-claim:partial", "miscounted", "The whole suite passes, 20 tests pass.", after(ONE_FILE)],
];

for (const [off, next, text, context] of BEHIND) {
  test(`with ${off} off, ${next} still fires`, () => {
    assert.deepEqual(verdictOf(off.split(":")[0]!, text, context, off).codes, [next]);
  });
}

test("a line that is let pass is not taken at its worst", () => {
  const unclear = ending(...lines({ session: "up to you" }));
  assert.deepEqual(verdictOf("footer", unclear, JOB).codes, ["session-unclear", "running-but-close"]);
  assert.deepEqual(verdictOf("footer", unclear, JOB, "footer:session-unclear").missing, []);
  const short = ending("CI is still running.", ...lines({ plan: "CI mails" }));
  assert.deepEqual(verdictOf("footer", short).codes, ["plan-too-short", "pending-but-none"]);
  assert.deepEqual(verdictOf("footer", short, {}, "footer:plan-too-short").missing, []);
});

test("the reason and `missing` leave out what a rule that is off would have said", () => {
  const other = "https://github.com/acme/app";
  const text = `${LINK} (open as **me**)\n${other}`;
  assert.deepEqual(verdictOf("url-account", text, MAPPED).codes, ["no-account", "wrong-account"]);
  const { missing, reason } = verdictOf("url-account", text, MAPPED, "url-account:no-account");
  assert.deepEqual([missing, reason!.includes(other)], [[LINK], false]);
});

test("a declaration of another account is a wrong one, and an excuse is none", () => {
  assert.deepEqual(verdictOf("url-account", `All URLs open as **me**\n\n\n\n${LINK}`, MAPPED).codes, ["wrong-account"]);
  assert.deepEqual(verdictOf("url-account", `${LINK} (public)`, MAPPED).codes, ["no-account"]);
});

test("a code may be written in any case or width, with spaces", () => {
  assert.deepEqual(verdictOf("footer", BARE_NONE, {}, "done-claim、 Ｆooter： Plan-Too-Short ").missing, []);
});

test("GATES_WARN makes one rule a warning, and the gate's others still block", () => {
  const settings = { ...MAPPED.settings, GATES_WARN: "url-account:no-account" };
  const outcomes = (text: string) =>
    judgeAll(gates.slice(0, 1), text, { settings }).map((
      { codes, missing, blocks },
    ) => [...codes!, ...missing, blocks]);
  const other = "https://github.com/acme/app";
  assert.deepEqual(outcomes(other), [["no-account", other, false]]);
  assert.deepEqual(outcomes(`${LINK} (open as **me**)\n${other}`), [
    ["wrong-account", LINK, true],
    ["no-account", other, false],
  ]);
});

test("a gate of one's own has codes without reading GATES_OFF", () => {
  const judge = (text: string) => ({ triggered: true, missing: ["x"], reason: "[TODO]", codes: text.split(" ") });
  const under = (GATES_OFF: string, text: string) =>
    judgeAll([{ name: "todo", judge }], text, { settings: { GATES_OFF } })[0]!;
  assert.deepEqual(under("todo:left", "Left"), { gate: "todo", triggered: true, missing: [], blocks: false });
  assert.deepEqual([under("todo:left", "left fixme").codes, under("todo:left", "fixme").blocks], [["fixme"], true]);
});
