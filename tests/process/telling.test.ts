/** What the user is told, on screen and in `log` and `replay`. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { newFolder, payload, run, stop } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import { ATTENDED, FOOTER_EN, LONG_EN } from "../support/samples.ts";
import { prompt, reply, toolCall, transcript } from "../support/transcript.ts";

const SILENT = "The cart applies the discount.";
const FACT = "15 lines of cart.ts were edited, and nothing ran since.";
const UNRUN = [prompt("Go.", "p1"), ...toolCall({ name: "Edit", file: "/app/cart.ts", lines: 15 })];
const RED = [
  ...UNRUN,
  ...toolCall({ name: "Bash", command: "npm test --token hunter2", output: "Tests: 3 failed", error: true }),
];

/** The stops of one session over these rows. */
function newSession(rows: unknown[], env = {}) {
  const options = { home: newFolder(), env: { ...ATTENDED, ...env } };
  const transcript_path = transcript(rows);
  return {
    say: (text: string, more = {}) => stop(RUNNER, payload(text, { transcript_path, ...more }), options),
    log: (...flags: string[]) => run(RUNNER, ["log", ...flags], options),
  };
}

test("a fact is told once, and again only after a stop without it", async () => {
  const { say } = newSession(UNRUN);
  const notices = [];
  for (const text of [SILENT, SILENT, SILENT, "It is untested.", SILENT]) notices.push((await say(text)).notice);
  assert.deepEqual(notices, [`stop-gates: ${FACT}`, "", "", "", `stop-gates: ${FACT}`]);
});

test("a fact waits until the turn ends", async () => {
  const { say } = newSession(UNRUN);
  assert.equal((await say(LONG_EN)).notice, "");
  assert.equal((await say(FOOTER_EN, { stop_hook_active: true })).notice, `stop-gates: ${FACT}`);
});

test("a warning and a spent budget give the fact and its code, without secrets", async () => {
  for (const env of [{ GATES_WARN: "1" }, { GATES_MAX_BLOCKS: "0" }]) {
    const { notice } = await newSession(RED, env).say("All tests pass.");
    assert.match(notice, /the last `npm test --token ~\w+` had 3 failures\. \(failed\)$/);
  }
});

test("a retry that ends in a notice was told and not put right, and --strict prints it and passes", async () => {
  const { say, log } = newSession(UNRUN);
  await say("Fixed.");
  await say("Evidence: looked at line 3 of the diff", { stop_hook_active: true });
  const { code, stdout } = await log("--strict");
  assert.equal(code, 0);
  assert.ok(stdout.includes(`blocked, told  ${FACT}`), stdout);
  assert.equal(JSON.parse((await log("--json")).stdout).gates["done-claim"].putRight, 0);
});

test("--strict gives the fact behind an unmet turn, without the reply's words", async () => {
  const { say, log } = newSession(RED, { GATES_WARN: "1" });
  await say("All tests pass.");
  assert.match((await log("--strict")).stdout, /unmet +The reply says …, but the last `npm test/);
});

test("replay shows what would have been told, once, and no secret", async () => {
  const woken = prompt("<task-notification></task-notification>");
  const files = [[...UNRUN, reply(SILENT), woken, reply(SILENT)], [...RED, reply("Tests pass with --token hunter2.")]];
  for (const flags of [[], ["--json"]]) {
    const { stdout } = await run(RUNNER, ["replay", ...files.map((rows) => transcript(rows)), ...flags]);
    assert.equal(stdout.split(FACT).length, 2);
    assert.match(stdout, /had 3 failures/);
    assert.doesNotMatch(stdout, /hunter2/);
  }
});
