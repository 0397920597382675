/** log: what the gates did, from the state that real stops leave. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { newFolder, payload, run, stop, write } from "./support/process.ts";
import { RUNNER } from "./support/project.ts";
import { LINK } from "./support/samples.ts";
import { prompt, transcript } from "./support/transcript.ts";
import { read } from "./support/user.ts";

/** A HOME after these turns, each a list of replies. */
async function homeAfter(turns: string[][], more = {}): Promise<string> {
  const home = newFolder();
  for (const [index, replies] of turns.entries()) {
    for (const [attempt, reply] of replies.entries()) {
      await stop(RUNNER, payload(reply, { prompt_id: `p${index}`, stop_hook_active: attempt > 0, ...more }), { home });
    }
  }
  return home;
}

const STUBBORN = ["Fixed \x1b[2Jit.", "Fixed \x1b[2Jit.", "Fixed \x1b[2Jit."];
const PUT_RIGHT = [`See ${LINK}`, `The bill is at ${LINK} (open as **ops**)`];

test("log counts each gate's outcomes in an aligned table, then gives the cases without control characters", async () => {
  const home = await homeAfter([["Hello."], PUT_RIGHT, STUBBORN, [`${LINK} [URL-ACCOUNT-OK]`]]);
  const { code, stdout } = await run(RUNNER, ["log"], { home });
  assert.equal(code, 0);
  assert.deepEqual(stdout.replace(/^\d{4}-\d\d-\d\d \d\d:\d\d +/gm, "").split("\n"), [
    "4 turns in the last 7 days",
    "",
    "gate         blocked  put right  unmet  escaped  skipped",
    "url-account        1          1      0        1        0",
    "footer             0          0      0        0        0",
    "done-claim         1          0      1        0        0",
    "",
    "Turns by rule",
    "  done-claim:no-work      1",
    "  url-account:no-account  1",
    "",
    "Latest cases",
    "url-account  escaped             [URL-ACCOUNT-OK]",
    "done-claim   blocked, unmet      Fixed  [2Jit. (no-work)",
    `url-account  blocked, put right  ${LINK} (no-account)`,
    "",
  ]);
  assert.match(
    (await run(RUNNER, ["log"], { home, env: { GATES_LANG: "ja" } })).stdout,
    /^ゲート {7}差し戻し {2}解決/m,
  );
  assert.equal((await run(RUNNER, ["log", "--strict"], { home })).code, 2);
});

test("--strict passes a turn that was put right or that the person skipped, and doctor's turns are left out", async () => {
  const home = await homeAfter([PUT_RIGHT]);
  const transcript_path = transcript([prompt("Just the link [NO-GATES]", "p1")]);
  await stop(RUNNER, payload(LINK, { transcript_path }), { home });
  await run(RUNNER, ["install"], { home });
  const { code, stdout } = await run(RUNNER, ["log", "--strict", "--json"], { home });
  const { turns, gates } = JSON.parse(stdout);
  assert.deepEqual([code, turns], [0, 2]);
  assert.deepEqual(gates["url-account"], { blocked: 1, putRight: 1, unmet: 0, escaped: 0, skipped: 1 });
});

test("every escape is shown, however many cases came after it", async () => {
  const home = await homeAfter([[`${LINK} [URL-ACCOUNT-OK]`], ...Array(11).fill([LINK])]);
  const { stdout } = await run(RUNNER, ["log"], { home });
  assert.deepEqual([stdout.match(/billing/g)?.length, stdout.includes("[URL-ACCOUNT-OK]")], [10, true]);
});

test("a turn that was sent back and then escaped was not put right", async () => {
  const home = await homeAfter([[`The bill is at ${LINK}`, `The bill is at ${LINK} (public)`]]);
  const { gates, cases } = JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout);
  assert.deepEqual(gates["url-account"], { blocked: 1, putRight: 0, unmet: 0, escaped: 1, skipped: 0 });
  assert.match(cases[0].escape, /^public: /);
});

test("--days leaves older turns out, and a malformed number is named", async () => {
  const home = await homeAfter([STUBBORN]);
  await stop(RUNNER, payload("Hello."), { home, env: { GATES_OFF: "fotter" } });
  const file = join(home, ".local/state/stop-gates/s1.stops");
  write(file, read(file).replace(/"time":\d+/g, `"time":${Date.now() - 3 * 24 * 3600_000}`));
  const strictly = (days: string) => run(RUNNER, ["log", "--strict", "--days", days], { home });
  assert.deepEqual([(await strictly("2")).code, (await strictly("4")).code], [0, 2]);
  for (const days of ["week", "Infinity"]) assert.match((await strictly(days)).stderr, /--days must be a number/);
});

test("with no stop noted, --strict warns and still exits 0", async () => {
  const { code, stdout, stderr } = await run(RUNNER, ["log", "--strict"]);
  assert.deepEqual([code, stdout.startsWith("0 turns")], [0, true]);
  assert.match(stderr, /warning: .*may not have run/);
  assert.equal((await run(RUNNER, ["log", "--strict"], { home: await homeAfter([["Hello."]]) })).stderr, "");
});

test("--strict fails after a block whose retry was empty", async () => {
  assert.equal((await run(RUNNER, ["log", "--strict"], { home: await homeAfter([[LINK, " "]]) })).code, 2);
});

const UNJUDGED: [name: string, input: object | string, env: Record<string, string>, cause: RegExp][] = [
  ["a mistyped switch", payload("Hello."), { GATES_OFF: "fotter" }, /fotter/],
  ["a setting that stops one gate", payload(LINK), { GATES_ACCOUNTS: "=" }, /url-account gate did not run/],
  ["a payload that is not JSON", "oops", {}, /not a JSON object/],
];

for (const [name, input, env, cause] of UNJUDGED) {
  test(`--strict fails after ${name}, and log gives the cause`, async () => {
    const home = newFolder();
    await stop(RUNNER, input, { home, env });
    const { code, stdout } = await run(RUNNER, ["log", "--strict"], { home });
    assert.deepEqual([code, stdout.includes("could not be judged: 1\n")], [2, true]);
    assert.match(stdout, cause);
    assert.equal(JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout).unjudged, 1);
  });
}

test("a failure at the start of a session is no stop", async () => {
  const options = { home: newFolder(), env: { GATES_OFF: "fotter" } };
  assert.match((await stop(RUNNER, { hook_event_name: "SessionStart" }, options)).notice, /fotter/);
  assert.equal((await run(RUNNER, ["log", "--strict"], options)).code, 0);
});
