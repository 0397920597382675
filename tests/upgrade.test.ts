/** What release 1.0.0 wrote, and what was written against it, goes on working. The fixtures are its own output. */
import assert from "node:assert/strict";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as doneClaim from "../done-claim-gate.ts";
import * as footer from "../footer-gate.ts";
import * as urlAccount from "../url-account-gate.ts";
import { copySet, decisions, IS_DENO, newFolder, payload, run, stop, write } from "./support/process.ts";
import { RUNNER } from "./support/project.ts";
import { fixture, LINK } from "./support/samples.ts";
import { answerOf, commandIn, hooksIn, HOSTS, newUser, read } from "./support/user.ts";

/** A HOME as 1.0.0's install left it, with today's gates copied over its own. */
function upgraded(host: keyof typeof HOSTS, name: string = host) {
  const { home, file } = newUser(undefined, host);
  const runner = copySet(join(home, ".claude/hooks/stop-gates"));
  copyFileSync(fixture("1.0.0/run-gates.ts"), runner);
  const entries = read(fixture(`1.0.0/${name}.json`)).replaceAll("/home/user", home);
  write(file, entries.replace(/\/usr\/local\/bin\/\w+/g, process.execPath));
  return { home, file, cli: (command: string) => run(runner, [command, "--host", host], { home }) };
}

function withOldState(): { home: string; folder: string } {
  const home = newFolder();
  const folder = join(home, ".local/state/stop-gates");
  for (const name of ["s1.stops", "g1.stops"]) write(join(folder, name), read(fixture(`1.0.0/${name}`)));
  return { home, folder };
}

for (const host of ["claude", "codex", "gemini", "copilot", "qwen"] as const) {
  const { stop: stopEvent, start } = HOSTS[host];

  test(
    `${host}: the old entry and runner still block, and install takes the entry over`,
    { skip: IS_DENO },
    async () => {
      const { home, file, cli } = upgraded(host);
      assert.equal((await answerOf(commandIn(file, stopEvent), { home })).decision, "block");
      assert.match((await cli("doctor")).stdout, /^OK/);
      await cli("install");
      assert.deepEqual([hooksIn(file, stopEvent).length, hooksIn(file, start).length], [1, 1]);
      assert.doesNotMatch(read(file), /run its doctor command/);
    },
  );

  test(`${host}: uninstall removes the old entry`, async () => {
    const { file, cli } = upgraded(host);
    await cli("uninstall");
    assert.doesNotMatch(read(file), /hooks/);
  });
}

test("the old Deno entry has permissions enough, a team file included", { skip: !IS_DENO }, async () => {
  const { home, file, cli } = upgraded("claude", "claude-deno");
  write(join(home, ".stop-gates.env"), "GATES_MAX_BLOCKS=3");
  const answer = await answerOf(commandIn(file), { home, input: payload(LINK, { cwd: home }) });
  assert.deepEqual([answer.reason?.slice(-3), answer.systemMessage], ["1/3", undefined]);
  assert.match((await cli("doctor")).stdout, /^OK/);
});

test("a turn that the old release blocked once has one block left", async () => {
  const { home, folder } = withOldState();
  const retry = payload(`Again: ${LINK}`, { stop_hook_active: true });
  assert.equal(decisions([await stop(RUNNER, retry, { home }), await stop(RUNNER, retry, { home })]), "block pass");
  assert.doesNotMatch(read(join(folder, "s1.stops")), /Old reply/);
});

test("so has a turn that it named after Gemini's prompt, and the next turn wipes that prompt", async () => {
  const { home, folder } = withOldState();
  const base = { session_id: "g1", hook_event_name: "AfterAgent", prompt: "Show my private bill" };
  const retry = { ...base, prompt_response: `See ${LINK}\nAgain: ${LINK}`, stop_hook_active: true };
  assert.match((await stop(RUNNER, retry, { home })).reason, /2\/2$/);
  await stop(RUNNER, { ...base, prompt: "Thanks", prompt_response: "You are welcome." }, { home });
  assert.doesNotMatch(read(join(folder, "g1.stops")), /private/);
});

test("log reads the old state", async () => {
  const { turns, gates } = JSON.parse((await run(RUNNER, ["log", "--json"], withOldState())).stdout);
  assert.deepEqual([turns, gates["(1.0.0)"].blocked, gates["(1.0.0)"].putRight], [3, 3, 1]);
});

test("every export of the old release is still there", () => {
  const names = ["judge", "gate", "judgeAll", "recordOf", "stepsOf", "linesBackwards", "main", "isEntry"];
  for (const module of [urlAccount, footer, doneClaim]) assert.deepEqual(names.filter((name) => !(name in module)), []);
  assert.ok("browsersOn" in urlAccount);
});
