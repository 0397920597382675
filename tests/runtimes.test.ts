/** The few real processes that run on every runtime. Those under process/ run on the newest Node alone. */
import assert from "node:assert/strict";
import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import {
  copyFive,
  decisions,
  exec,
  IS_DENO,
  newFolder,
  payload,
  run,
  RUNTIME,
  stop,
  turn,
  write,
} from "./support/process.ts";
import { FOOTER_GATE, ROOT, RUNNER, URL_GATE } from "./support/project.ts";
import { CLAIM, fixture, LINK, LONG_EN } from "./support/samples.ts";
import { prompt, reply, toolCall, transcript } from "./support/transcript.ts";
import { answerOf, commandIn, newHome, newUser, read } from "./support/user.ts";

test("a turn is sent back twice, and log and replay say so", async () => {
  const home = newFolder();
  assert.equal(decisions(await turn(RUNNER, [CLAIM, CLAIM, CLAIM], { home })), "block block pass");
  assert.equal((await run(RUNNER, ["log", "--strict"], { home })).code, 2);
  const saved = transcript([prompt("Go."), reply(LINK)]);
  assert.match((await run(RUNNER, ["replay", saved])).stdout, /url-account: 1 judged, 1 blocked/);
});

test("the record is read, and a long reply is judged", async () => {
  const work = toolCall({ name: "Bash", command: "npm test", error: true });
  const transcript_path = transcript([prompt("Go.", "p1"), ...work]);
  const { reason } = await stop(RUNNER, payload(`Tests pass. ${LONG_EN.repeat(100)}`, { transcript_path }));
  assert.match(reason, /\[FOOTER\][^]*`npm test` failed/);
});

test("a payload may come late, in pieces, on a pipe that stays open, and one over 16 MB passes with a notice", async () => {
  const json = `\ufeff${JSON.stringify(payload(LINK, { padding: "全".repeat(200_000) }))}`;
  const { decision } = await stop(URL_GATE, (stdin) => {
    stdin.write(json.slice(0, -9), () => stdin.write(json.slice(-9)));
  });
  assert.equal(decision, "block");
  assert.match((await stop(URL_GATE, payload(LINK + " ".repeat(17 << 20)))).notice, /16 MB/);
});

test("a renamed copy runs through a symlink in a CommonJS repo, and check gives its exit code", async () => {
  const folder = join(write(join(newFolder(), "My Tools 日本語/package.json"), { type: "commonjs" }), "..");
  symlinkSync(write(join(folder, "gate.mts"), read(FOOTER_GATE)), join(folder, "link.mts"));
  assert.equal((await stop(join(folder, "link.mts"), payload(LONG_EN))).decision, "block");
  assert.equal((await run(join(folder, "link.mts"), ["check"], { input: LONG_EN })).code, 2);
});

test("an import runs nothing, and needs no permission", async () => {
  const importer = write(join(copyFive(newFolder()), "../mine.ts"), 'import "./run-gates.ts";\nconsole.log("mine");');
  const { stdout, stderr } = await exec([...RUNTIME.filter((flag) => flag !== "-A"), importer], {
    input: payload(LINK),
  });
  assert.deepEqual([stdout, stderr], ["mine\n", ""]);
});

test("the five files install in a project, heed its team file, and uninstall", async () => {
  const [home, cwd] = [newHome(), newFolder()];
  const runner = copyFive(join(cwd, ".stop-gates"));
  write(join(cwd, ".stop-gates.env"), "GATES_MAX_BLOCKS=3");
  assert.match((await run(runner, ["install", "--project"], { home, cwd })).stdout, /^OK/m);
  const file = join(cwd, ".claude/settings.json");
  const options = { home, env: { CLAUDE_PROJECT_DIR: cwd }, input: payload(LINK, { cwd }) };
  assert.match((await answerOf(commandIn(file), options)).reason, /1\/3$/);
  await run(runner, ["uninstall", "--project"], { home, cwd });
  assert.equal(read(file), "{}\n");
});

test("gemini: the entry writes to the state folder wherever that is, and leaves Gemini nothing to fill in", async () => {
  const { home, file, cli } = newUser(undefined, "gemini");
  assert.match((await cli("install")).stdout, /^OK/m);
  const command = commandIn(file, "AfterAgent");
  assert.doesNotMatch(command, /:-/);
  const folders = { a: { GATES_STATE_DIR: "~/a" }, "b/stop-gates": { XDG_STATE_HOME: join(home, "b") } };
  for (const [folder, env] of Object.entries(folders)) {
    assert.equal((await answerOf(command, { home, env })).decision, "block");
    assert.deepEqual(readdirSync(join(home, folder)), ["s1.stops"]);
  }
  assert.deepEqual(command.match(/ -[A-Z]+\b|--allow-\w+/g), IS_DENO ? [" -RWE"] : null); // no network, no programs
});

test("Deno's entries of 1.0.0 and 2.0.0, and the README's, have permissions enough", { skip: !IS_DENO }, async () => {
  const home = newFolder();
  copyFive(join(home, ".claude/hooks/stop-gates"));
  write(join(home, ".stop-gates.env"), "GATES_MAX_BLOCKS=3");
  const old = ["1.0.0", "2.0.0"].map((release) =>
    commandIn(fixture(`${release}/claude-deno.json`)).replace("/home/user", home).replace(
      "/usr/local/bin/deno",
      process.execPath,
    )
  );
  const shown = /`(deno run --no-config .*) FILE`/.exec(read(join(ROOT, "README.md")))![1];
  for (const [index, command] of [...old, `${shown} '${URL_GATE}'`].entries()) {
    const input = payload(LINK, { cwd: home, session_id: `s${index}`, transcript_path: "/nowhere.jsonl" });
    const { reason, systemMessage } = JSON.parse((await exec(["sh", "-c", command], { home, input })).stdout);
    assert.deepEqual([reason?.slice(-3), systemMessage], ["1/3", undefined]);
  }
});
