/** log: what the gates did, from the state that real stops leave. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { newFolder, payload, run, stop, turn, write } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import { FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";
import { prompt, transcript } from "../support/transcript.ts";
import { read } from "../support/user.ts";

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

const BARE_NONE = `${LONG_EN}\n${FOOTER_EN.replace(" (done)", "")}`;
const STUBBORN = ["Fixed \x1b[2Jit.", "Fixed \x1b[2Jit.", "Fixed \x1b[2Jit."];
const PUT_RIGHT = [`See ${LINK}`, `The bill is at ${LINK} (open as **ops**)`];

test("log counts each gate's outcomes in an aligned table, then gives the cases without control characters", async () => {
  const home = await homeAfter([["Hello."], PUT_RIGHT, STUBBORN, [`${LINK} [URL-ACCOUNT-OK]`]]);
  const { code, stdout } = await run(RUNNER, ["log"], { home });
  assert.equal(code, 0);
  assert.deepEqual(stdout.replace(/^\d{4}-\d\d-\d\d \d\d:\d\d +/gm, "").split("\n"), [
    "4 turns in the last 7 days",
    "",
    "gate         blocked  put right  unmet  escaped  told  skipped",
    "url-account        1          1      0        1     0        0",
    "footer             0          0      0        0     0        0",
    "done-claim         1          0      1        0     0        0",
    "",
    "Turns by rule",
    "  done-claim:no-work      1",
    "  url-account:no-account  1",
    "",
    "Latest cases",
    "url-account  escaped             [URL-ACCOUNT-OK]",
    'done-claim   blocked, unmet      The reply says "Fixed  [2Jit.", but no successful tool call can be seen in this session. (no-work)',
    `url-account  blocked, put right  ${LINK} may need a sign-in, and no account is named. (no-account)`,
    "",
  ]);
  assert.match(
    (await run(RUNNER, ["log"], { home, env: { GATES_LANG: "ja" } })).stdout,
    /^ゲート {7}差し戻し {2}解決/m,
  );
  assert.equal((await run(RUNNER, ["log", "--strict"], { home })).code, 2);
});

test("--strict passes a turn that was put right or that the user skipped, and doctor's turns are left out", async () => {
  const home = await homeAfter([PUT_RIGHT]);
  const transcript_path = transcript([prompt("Just the link [NO-GATES]", "p1")]);
  await stop(RUNNER, payload(LINK, { transcript_path }), { home });
  await run(RUNNER, ["install"], { home });
  const { code, stdout } = await run(RUNNER, ["log", "--strict", "--json"], { home });
  const { turns, gates } = JSON.parse(stdout);
  assert.deepEqual([code, turns], [0, 2]);
  assert.deepEqual(gates["url-account"], { blocked: 1, putRight: 1, unmet: 0, escaped: 0, told: 0, skipped: 1 });
});

test("every escape is shown, however many cases came after it", async () => {
  const home = await homeAfter([[`${LINK} [URL-ACCOUNT-OK]`], ...Array(11).fill([LINK])]);
  const { stdout } = await run(RUNNER, ["log"], { home });
  assert.deepEqual([stdout.match(/billing/g)?.length, stdout.includes("[URL-ACCOUNT-OK]")], [10, true]);
});

test("a turn that was sent back and then escaped was not put right", async () => {
  const home = await homeAfter([["", " (public)"].map((note) => `The code is at https://gitlab.com/acme/lib${note}`)]);
  const { gates, cases } = JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout);
  assert.deepEqual(gates["url-account"], { blocked: 1, putRight: 0, unmet: 0, escaped: 1, told: 0, skipped: 0 });
  assert.match(cases[0].escape, /^public: /);
});

test("--days leaves older turns out, and a malformed number is named", async () => {
  const home = await homeAfter([STUBBORN]);
  const file = join(home, ".local/state/stop-gates/s1.stops");
  write(file, read(file).replace(/"time":\d+/g, `"time":${Date.now() - 3 * 24 * 3600_000}`));
  const strictly = (days: string) => run(RUNNER, ["log", "--strict", "--days", days], { home });
  assert.deepEqual([(await strictly("2")).stdout[0], (await strictly("4")).stdout[0]], ["0", "1"]);
  assert.match((await strictly("30")).stdout, /^1 turn in the last 7 days/);
  for (const days of ["week", "Infinity"]) assert.match((await strictly(days)).stderr, /--days must be a number/);
});

const strictIn = (home: string, env = {}) => run(RUNNER, ["log", "--strict"], { home, env });

test("--strict fails with no stop noted, or with every gate off", async () => {
  const { code, stdout } = await strictIn(newFolder());
  assert.deepEqual([code, stdout.includes("may not have run")], [2, true]);
  const home = await homeAfter([["Hello."]]);
  assert.deepEqual([(await strictIn(home)).code, (await strictIn(home, { GATES_OFF: "1" })).code], [0, 2]);
  await stop(RUNNER, payload("Hello."), { home, env: { GATES_OFF: "1" } });
  assert.equal((await strictIn(home)).code, 2);
});

for (const line of ["GATES_OFF=done-claim", "GATES_OFF=done-claim:no-work", "GATES_OFF=1"]) {
  test(`a claim that passes after ${line} is written was not put right, and fails --strict`, async () => {
    const [home, cwd] = [newFolder(), newFolder()];
    await stop(RUNNER, payload("Fixed.", { cwd }), { home });
    write(join(cwd, ".stop-gates.env"), line);
    await stop(RUNNER, payload("It is fixed.", { cwd, stop_hook_active: true }), { home });
    const { code, stdout } = await strictIn(home);
    assert.deepEqual([code, /done-claim +blocked, unmet/.test(stdout), /Switched off/.test(stdout)], [2, true, true]);
  });
}

test("a rule that was off from the start passes --strict, and any later change to a settings file fails it", async () => {
  const [home, cwd] = [newFolder(), newFolder()];
  const codeAfter = async (more: string) => {
    write(join(cwd, ".stop-gates.env"), `GATES_OFF=footer:not-last${more}`);
    await stop(RUNNER, payload("Hello.", { cwd, prompt_id: `p${more.length}` }), { home });
    return (await strictIn(home)).code;
  };
  assert.equal(await codeAfter(""), 0);
  assert.equal(await codeAfter("\nGATES_FOOTER_MIN_CHARS=99999"), 2);
});

test("the agent's cd is no change of settings, unless the file that it finds there is new", async () => {
  const [home, root] = [newFolder(), newFolder()];
  write(join(root, "web/.stop-gates.env"), "GATES_USER=Ann");
  const codeIn = async (folder: string) => {
    await stop(RUNNER, payload("Hello.", { cwd: join(root, folder) }), { home });
    return (await strictIn(home)).code;
  };
  for (const folder of [".", "web", "."]) assert.equal(await codeIn(folder), 0, folder);
  write(join(root, "api/.stop-gates.env"), "GATES_FOOTER_MIN_CHARS=99999");
  assert.equal(await codeIn("api"), 2);
});

test("--strict fails if a claim passed while the host kept no transcript, and only then", async () => {
  const codeAfter = async (reply: string) =>
    (await strictIn(await homeAfter([[reply]], { transcript_path: "/nowhere.jsonl" }))).code;
  assert.equal(await codeAfter("All tests pass.\nEvidence: ran npm test"), 2);
  assert.equal(await codeAfter("Hello."), 0);
});

test("--strict quotes nothing from a reply", async () => {
  const home = await homeAfter([STUBBORN, [`${LINK}/private`], ["https://github.com/a/private (public)"]]);
  for (const flags of [[], ["--json"]]) {
    const { stdout } = await run(RUNNER, ["log", "--strict", ...flags], { home });
    assert.deepEqual([/Fixed|private/.test(stdout), stdout.includes("no-account")], [false, true]);
  }
});

test("a retry that would have lost the answer is explained, and is no gate", async () => {
  const home = await homeAfter([[`The bill is 12 dollars: ${LINK}`, "All URLs below open as **ops**"]]);
  const { stdout } = await run(RUNNER, ["log"], { home });
  assert.deepEqual([stdout.includes("whole-reply"), stdout.includes("left out most of the answer")], [false, true]);
});

test("--strict fails after a block whose retry was empty", async () => {
  assert.equal((await run(RUNNER, ["log", "--strict"], { home: await homeAfter([[LINK, " "]]) })).code, 2);
});

test("--strict fails after a stop that could not be judged, and log gives the cause", async () => {
  const home = await homeAfter([["Hello."]]);
  await stop(RUNNER, "oops", { home });
  const { code, stdout } = await strictIn(home);
  assert.equal(code, 2);
  assert.match(stdout, /could not be judged: 1\n.*not a JSON object/);
  assert.equal(JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout).unjudged, 1);
});

test("log counts each rule once per turn, the noisiest first", async () => {
  const home = newFolder();
  await turn(RUNNER, [BARE_NONE, `Fixed.\n${BARE_NONE}`], { home });
  await stop(RUNNER, payload("Fixed.", { prompt_id: "p2" }), { home });
  const { codes } = JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout);
  assert.deepEqual(Object.entries(codes), [["done-claim:no-work", 2], ["footer:plan-too-short", 1]]);
  assert.match(
    (await run(RUNNER, ["log"], { home })).stdout,
    /footer +blocked, unmet +Closing line 2 .*\(plan-too-short\)$/m,
  );
});
