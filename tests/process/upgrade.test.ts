/** What earlier releases wrote, and what was written against them, goes on working. The fixtures are their own output. */
import assert from "node:assert/strict";
import { copyFileSync, existsSync, symlinkSync } from "node:fs";
import { extname, join } from "node:path";
import { test } from "node:test";
import { copySet, decisions, newFolder, payload, run, stop, write } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import { fixture, LINK } from "../support/samples.ts";
import { prompt, toolCall, transcript } from "../support/transcript.ts";
import { answerOf, commandIn, hooksIn, HOSTS, newHome, newUser, read, readJson } from "../support/user.ts";

const THEIRS = { Stop: [{ hooks: [{ type: "command", command: "echo theirs" }] }] };

const OLD_HOME = newFolder();
const OLD_RUNNER = copySet(join(OLD_HOME, ".claude/hooks/stop-gates"));

/** A HOME as that release's install left it, with today's gates copied over its own. */
function upgraded(release: string, host: keyof typeof HOSTS) {
  const { home, file } = newUser(undefined, host);
  const entries = read(fixture(`${release}/${host}${extname(file)}`)).replaceAll("/home/user", OLD_HOME);
  write(file, entries.replace(/\/usr\/local\/bin\/\w+/g, process.execPath));
  return { home, file, cli: (command: string) => run(OLD_RUNNER, [command, "--host", host], { home }) };
}

function withOldState(): { home: string; folder: string } {
  const home = newFolder();
  const folder = join(home, ".local/state/stop-gates");
  for (const name of ["s1.stops", "g1.stops"]) write(join(folder, name), read(fixture(`1.0.0/${name}`)));
  return { home, folder };
}

const OLD_HOSTS = ["claude", "codex", "gemini", "copilot", "qwen"] as const;
const ALL_HOSTS = [...OLD_HOSTS, "droid", "pi"] as const;

for (const [release, hosts] of [["1.0.0", OLD_HOSTS], ["1.1.0", ALL_HOSTS], ["2.0.0", ALL_HOSTS]] as const) {
  for (const host of hosts) {
    const { stop: stopEvent, start } = HOSTS[host];

    test(
      `${host}: the entry of ${release} still blocks, and install takes over`,
      async () => {
        const { home, file, cli } = upgraded(release, host);
        assert.equal((await answerOf(commandIn(file, stopEvent), { home })).decision, "block");
        const { stdout } = await cli("install");
        assert.match(stdout, /^Wrote[^]*\nOK/);
        assert.deepEqual([hooksIn(file, stopEvent).length, hooksIn(file, start).length], [1, 1]);
        assert.doesNotMatch(read(file), /did not start|printf/);
      },
    );

    test(`${host}: uninstall removes the entry of ${release}`, async () => {
      const { file, cli } = upgraded(release, host);
      await cli("uninstall");
      assert.doesNotMatch(existsSync(file) ? read(file) : "", /hooks/i);
    });
  }
}

for (const [name, theirs] of Object.entries({ "hooks/hooks.json": THEIRS, "settings.json": { hooks: THEIRS } })) {
  test(`droid: doctor says that 1.1.0 hid the hooks in ${name}, and install or uninstall ends that`, async () => {
    for (const command of ["install", "uninstall"]) {
      const { file, cli } = upgraded("1.1.0", "droid");
      const theirFile = write(join(file, "..", name), theirs);
      const { code, stderr } = await cli("doctor");
      assert.deepEqual([code, stderr.includes(`hides your own hooks: Stop in ${theirFile}`)], [1, true]);
      assert.equal((await cli(command)).code, 0);
      assert.ok(name === "settings.json" ? !("Stop" in readJson(file)) : !existsSync(file));
      assert.equal(hooksIn(theirFile).length, command === "install" ? 2 : 1);
    }
  });
}

test("droid: if ours cannot be added beside theirs, they stay where 1.1.0 put them", async () => {
  const { file, cli } = upgraded("1.1.0", "droid");
  const theirFile = write(join(file, "../hooks/hooks.json"), THEIRS);
  symlinkSync("/nowhere/backup", `${theirFile}.stop-gates.bak`);
  assert.deepEqual([(await cli("install")).code, existsSync(file)], [1, true]);
});

test("droid: uninstall removes the empty file with which 1.1.0's went on hiding the older one", async () => {
  const { file, cli } = newUser("{}\n", "droid");
  write(join(file, "../hooks/hooks.json"), THEIRS);
  await cli("uninstall");
  assert.ok(!existsSync(file));
});

test("the state of 1.1.0 keeps its budget and its log", async () => {
  const home = newFolder();
  const notes = read(fixture("1.1.0/s1.stops")).replace(/(?<="time":)\d+/g, `${Date.now()}`);
  write(join(home, ".local/state/stop-gates/s1.stops"), notes);
  assert.match((await stop(RUNNER, payload(`Again: ${LINK}`, { stop_hook_active: true }), { home })).reason, /2\/2$/);
  const { turns, gates } = JSON.parse((await run(RUNNER, ["log", "--json"], { home })).stdout);
  assert.deepEqual([turns, gates["url-account"].blocked, gates["url-account"].putRight], [2, 2, 1]);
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

for (const release of ["1.0.0", "1.2.0", "2.0.0"]) {
  test(`the runner of ${release} still installs and blocks, and has log or says what that needs`, async () => {
    const [home, runner] = [newFolder(), copySet(newFolder())];
    copyFileSync(fixture(`${release}/run-gates.ts`), runner);
    assert.match((await run(runner, ["install"], { home })).stdout, /^OK.*url-account, footer, done-claim/m);
    const work = toolCall({ name: "Bash", command: "npm test", error: true });
    const input = payload("Tests pass.", { transcript_path: transcript([prompt("Go.", "p1"), ...work]) });
    assert.match((await stop(runner, input)).reason, /`npm test` failed/);
    const { stdout, stderr } = await run(runner, ["log"]);
    assert.match(stdout + stderr, release === "2.0.0" ? /^0 turns/ : /need run-gates\.ts \(2\.0\.0 or later\)/);
  });
}

test("the state of 2.0.0 keeps its budget and its log, and what it stored is masked", async () => {
  const home = newFolder();
  const entries = read(fixture("2.0.0/s1.stops")).replace(/(?<="time":)\d+/g, `${Date.now()}`);
  write(join(home, ".local/state/stop-gates/s1.stops"), entries);
  assert.match((await stop(RUNNER, payload(`Again: ${LINK}`, { stop_hook_active: true }), { home })).reason, /2\/2$/);
  const { stdout } = await run(RUNNER, ["log", "--json"], { home });
  assert.deepEqual(JSON.parse(stdout).codes, { "url-account:no-account": 1, "done-claim:no-work": 1 });
  assert.doesNotMatch(stdout, /q7Zk/);
});

test("each project entry of 2.0.0 is replaced by a short one, and what the user added is kept", async () => {
  const [home, cwd] = [newHome(), newFolder()];
  const runner = copySet(join(cwd, ".stop-gates"));
  for (const [host, { project, stop }] of Object.entries(HOSTS)) {
    const old = read(fixture(`2.0.0/${host}-project${extname(project)}`));
    const file = write(join(cwd, project), old.replaceAll(">/dev/null; ", "$&export GATES_USER=Bo; "));
    assert.match(
      (await run(runner, ["install", "--project", "--host", host], { home, cwd })).stdout,
      /^OK[^]*GATES_USER=Bo/m,
    );
    assert.equal(hooksIn(file, stop).length, 1, host);
    assert.doesNotMatch(read(file), /did not start|echo /, host);
  }
});

test("the state of 1.2.0 keeps its budget, and log shows its switch and none of its secrets", async () => {
  const home = newFolder();
  const notes = read(fixture("1.2.0/s1.stops"));
  const age = Date.now() - Number(/"time":(\d+)/.exec(notes)![1]) - 60_000;
  write(join(home, ".local/state/stop-gates/s1.stops"), notes.replace(/(?<="time":)\d+/g, (time) => `${+time + age}`));
  const { stdout } = await run(RUNNER, ["log", "--json"], { home });
  const { gates, switchedOff } = JSON.parse(stdout);
  assert.deepEqual([gates["done-claim"].unmet, switchedOff[0].text, /hunter2|s3cret/.test(stdout)], [
    1,
    "done-claim",
    false,
  ]);
  assert.match((await stop(RUNNER, payload(`Again: ${LINK}`, { stop_hook_active: true }), { home })).reason, /2\/2$/);
});

const PROJECTS = JSON.parse(read(fixture("1.2.0/projects.json")));

for (const [system, entries] of Object.entries<Record<string, object>>(PROJECTS)) {
  test(`each project entry that 1.2.0 made on ${system} is brought up to date, and not doubled`, async () => {
    const [home, cwd] = [newHome(), newFolder()];
    const runner = copySet(join(cwd, ".stop-gates"));
    for (const [host, { project, stop, start }] of Object.entries(HOSTS)) {
      const json = `${JSON.stringify(entries[host], null, 2)}\n`;
      const file = write(join(cwd, project), host === "pi" ? `const HOOKS = ${json}// end of HOOKS\n` : json);
      assert.match((await run(runner, ["install", "--project", "--host", host], { home, cwd })).stdout, /^OK/m, host);
      const hooks = [...hooksIn(file, stop), ...hooksIn(file, start)];
      const keys = hooks.flatMap((hook) => Object.keys(hook)).filter((key) =>
        !/^timeout|statusMessage|name|args/.test(key)
      );
      assert.deepEqual(keys, ["type", "command", "type", "command"], host);
      assert.doesNotMatch(read(file), /did not start/, host);
    }
  });
}
