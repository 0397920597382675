/** Rule codes: on a verdict, in GATES_OFF, and in what `log`, `replay` and `doctor` say. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { type Context, type Gate, judgeAll, type Step } from "../footer-gate.ts";
import { gates } from "../run-gates.ts";
import { newFolder, payload, run, stop, turn, write } from "./support/process.ts";
import { ROOT, RUNNER, URL_GATE } from "./support/project.ts";
import { LINK, LONG_EN } from "./support/samples.ts";
import { FAIL, ONE_FILE, PASS } from "./support/runs.ts";
import { A, edit, PROMPT, reads, replace, sh } from "./support/steps.ts";
import { prompt, reply, toolCall, transcript } from "./support/transcript.ts";
import { newUser, read } from "./support/user.ts";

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
  assert.deepEqual(Object.keys(BREAKING), declared);
  for (const { name, codes } of gates) {
    const [header] = read(join(ROOT, `${name}-gate.ts`)).split("*/");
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

test("the hook passes a rule that is off, from the team's file too, and blocks for another", async () => {
  const cwd = newFolder();
  write(join(cwd, ".stop-gates.env"), "GATES_OFF=footer:plan-too-short");
  const [bare, none] = await Promise.all([BARE_NONE, LONG_EN].map((text) => stop(RUNNER, payload(text, { cwd }))));
  assert.deepEqual([bare!.stdout, none!.decision], ["", "block"]);
  assert.equal((await stop(URL_GATE, payload(LINK, { cwd }))).decision, "block"); // a lone gate knows its siblings
});

test("a misspelt code is told with the right ones, and stops no other gate", async () => {
  const env = { GATES_OFF: "footer:plan-short" };
  const { reason, notice } = await stop(RUNNER, payload(`${LINK}\n${BARE_NONE}`), { env });
  assert.deepEqual(reason.match(/^\[[A-Z-]+\]/gm), ["[URL-ACCOUNT]"]);
  assert.match(notice, /footer has no rule "plan-short"\. It has no-footer, .*plan-too-short/);
  for (const command of ["check", "rules", "install"]) {
    assert.match((await run(RUNNER, [command], { env })).stderr, /"plan-short".*plan-too-short/, command);
  }
});

test("a code without its gate, or in GATES_WARN, is told", () => {
  for (const settings of [{ GATES_OFF: "no-footer" }, { GATES_OFF: "foter:x" }, { GATES_WARN: "footer:no-footer" }]) {
    assert.throws(() => judgeAll(gates, "Hi.", { settings }), /GATES_OFF=gate:code/);
  }
});

test("a gate of one's own has codes without reading GATES_OFF", () => {
  const judge = (text: string) => ({ triggered: true, missing: ["x"], reason: "[TODO]", codes: text.split(" ") });
  const under = (GATES_OFF: string, text: string, more?: Partial<Gate>) =>
    judgeAll([{ name: "todo", judge, ...more }], text, { settings: { GATES_OFF } })[0]!;
  assert.deepEqual(under("todo:left", "Left"), { gate: "todo", triggered: true, missing: [], blocks: false });
  assert.deepEqual([under("todo:left", "left fixme").codes, under("todo:left", "fixme").blocks], [["fixme"], true]);
  assert.match(under("todo:lfet", "left", { codes: ["left"] }).error!, /"lfet"\. It has left/);
});

test("log counts each rule once per turn, the noisiest first", async () => {
  const home = newFolder();
  await turn(RUNNER, [BARE_NONE, `Fixed.\n${BARE_NONE}`], { home });
  await stop(RUNNER, payload("Fixed.", { prompt_id: "p2" }), { home });
  const { codes } = JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout);
  assert.deepEqual(Object.entries(codes), [["done-claim:no-work", 2], ["footer:plan-too-short", 1]]);
  assert.match((await run(RUNNER, ["log"], { home })).stdout, /footer +blocked, unmet +plan-too-short$/m);
});

test("log counts the footer's rules in what release 1.1.0 noted", async () => {
  const findings = [{ gate: "footer", missing: ["no-footer"] }, { gate: "done-claim", missing: ["Done."] }];
  const GATES_STATE_DIR = newFolder();
  write(join(GATES_STATE_DIR, "s1.stops"), { turn: "p1", by: "footer", blocks: true, time: Date.now(), findings });
  write(join(GATES_STATE_DIR, "s2.stops"), { turn: "p1", by: "footer", blocks: true }); // 1.0.0 noted no findings
  const { stdout } = await run(RUNNER, ["log", "--json"], { env: { GATES_STATE_DIR } });
  assert.deepEqual(JSON.parse(stdout).codes, { "footer:no-footer": 1 });
});

test("replay counts every turn by rule, and gives the fact behind each example", async () => {
  const failing = toolCall({ name: "Bash", command: "npm test", output: "Tests: 2 failed, 3 total", error: true });
  const turns = [0, 1, 2, 3, 4, 5].flatMap((n) => [prompt("Go.", `p${n}`), reply(`See ${LINK}`)]);
  const file = transcript([...turns, prompt("Go.", "p6"), ...failing, reply(`Tests pass.\n${BARE_NONE}`)]);
  const { stdout } = await run(RUNNER, ["replay", file]);
  assert.match(stdout, /^ {4}why \(failed\): The record: the last `npm test` had 2 failures\.$/m);
  assert.match(stdout, /^ {4}why \(plan-too-short\): \[FOOTER\] Line 2 says too little\.$/m);
  assert.match(stdout, /^ {4}why \(no-account\): - https:\S+$/m);
  assert.match(stdout, /Turns by rule\n +url-account:no-account +6\n/);
  const env = { GATES_OFF: "url-account:no-account" };
  const { codes } = JSON.parse((await run(RUNNER, ["replay", file, "--json"], { env })).stdout);
  assert.deepEqual(codes, { "footer:plan-too-short": 1, "done-claim:failed": 1 });
});

test("doctor names the rules that are off, and does not fail for the one that a sample breaks", async () => {
  const { code, stdout } = await newUser({ env: { GATES_OFF: "footer:no-footer,done-claim:stale" } }).cli("install");
  assert.equal(code, 0);
  assert.match(stdout, /\(url-account, done-claim\)[^]*footer:no-footer is switched off[^]*footer .* not tried/);
});
