/** .stop-gates.env: the settings that a team commits. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { chmodSync, chownSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { judge } from "../../url-account-gate.ts";
import { newFolder, type Options, payload, run, stop, write } from "../support/process.ts";
import { RUNNER, URL_GATE } from "../support/project.ts";
import { FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";

const BARE_NONE = `${LONG_EN}\n${FOOTER_EN.replace(" (done)", "")}`;
const START = { session_id: "s1", hook_event_name: "SessionStart", source: "startup" };

/** A project with that team file, in which the agent works two folders down. */
function newProject(content: string | Uint8Array) {
  const root = newFolder();
  const file = write(join(root, ".stop-gates.env"), content);
  const cwd = join(write(join(root, "src/app/index.ts"), ""), "..");
  const stopOn = (reply: string, more = {}, options: Options = {}) =>
    stop(RUNNER, payload(reply, { cwd, ...more }), options);
  return { root, file, cwd, stopOn };
}

test("the home folder's file applies in a project that has its own", async () => {
  const home = newFolder();
  write(join(home, ".stop-gates.env"), "GATES_LANG=ja\nGATES_MAX_BLOCKS=9");
  assert.match((await newProject("GATES_MAX_BLOCKS=5").stopOn(LINK, {}, { home })).reason, /差し戻し 1\/5$/);
});

test("every file down to the payload's folder applies, and the environment wins", async () => {
  const { root, stopOn } = newProject("GATES_MAX_BLOCKS=5\nGATES_LANG=ja");
  assert.match((await stopOn(LINK, {}, { env: { GATES_MAX_BLOCKS: "3" } })).reason, /差し戻し 1\/3$/);
  write(join(root, "src/.stop-gates.env"), "GATES_MAX_BLOCKS=4");
  assert.match((await stopOn(LINK)).reason, /差し戻し 1\/4$/);
});

test("a file as Notepad saves it works, with comments, quotes and full-width signs", async () => {
  const text =
    '\ufeffGATES_MAX_BLOCKS＝３\r\n# ours\r\n\r\nexport GATES_ACCOUNTS="console.cloud.google.com=a|b" # two\r\n';
  const { reason, notice } = await newProject(text).stopOn(LINK);
  assert.match(reason, /must be a or b[^]*1\/3$/);
  assert.equal(notice, "");
});

test("a program, a folder, an unknown name and a stray line are told and ignored", async () => {
  const elsewhere = join(newFolder(), "state");
  const lines = [`GATES_STATE_DIR=${elsewhere}`, "GATES_CHROME=./x", "NODE_OPTIONS=-r x", "oops", "GATES_MAX_BLOCKS=3"];
  const { reason, notice } = await newProject(lines.join("\n")).stopOn(LINK);
  assert.deepEqual([reason.slice(-3), existsSync(elsewhere)], ["1/3", false]);
  for (const name of ["GATES_STATE_DIR", "GATES_CHROME", "NODE_OPTIONS", "oops"]) {
    assert.ok(notice.includes(`Ignored "${name}"`), name);
  }
});

test("after a slip the gates judge, the rules are given, the user is told at each stop, and log has it", async () => {
  const { cwd, stopOn } = newProject(Buffer.from("\ufeffGATES_OFF=footer", "utf16le"));
  const options = { home: newFolder(), env: { GATES_MAX_BLOCKS: "two" } };
  assert.match((await run(RUNNER, [], { ...options, input: { ...START, cwd } })).stdout, /^## Reply rules/);
  for (const count of ["1/2", "2/2"]) {
    const { reason, notice } = await stopOn(LINK, {}, options);
    assert.equal(reason.slice(-3), count);
    assert.match(notice, /NAME=value, in UTF-8[^]*Ignored GATES_MAX_BLOCKS="two"/);
  }
  assert.equal((await run(RUNNER, ["log"], { home: options.home })).stdout.match(/"two"/g)?.length, 1);
});

test("every command reads it, doctor says where each value is from, and judge does not", async () => {
  const { file, cwd } = newProject("GATES_ACCOUNTS=console.cloud.google.com=public");
  assert.equal((await run(RUNNER, ["check"], { cwd, input: LINK })).code, 0);
  const { stdout } = await run(RUNNER, ["install"], { cwd, env: { GATES_USER: "Bo" } });
  assert.ok(stdout.includes(`GATES_ACCOUNTS=console.cloud.google.com=public (from ${file})`), stdout);
  assert.ok(stdout.includes("GATES_USER=Bo (from the environment)"), stdout);
  assert.deepEqual(judge(LINK, { cwd }).missing, [LINK]);
});

/** The events of one session in a project, in one HOME. */
function newSession(cwd: string) {
  const options = { home: newFolder() };
  return {
    start: async () => (await run(RUNNER, [], { ...options, input: { ...START, cwd } })).stdout,
    notice: async () => (await stop(RUNNER, payload("Hello.", { cwd }), options)).notice,
    log: async () => (await run(RUNNER, ["log"], options)).stdout,
  };
}

test("the user is told once of each change during a session, whatever made it, and log keeps it", async () => {
  const cwd = newFolder();
  const file = join(cwd, ".stop-gates.env");
  const { start, notice, log } = newSession(cwd);
  await start();
  write(file, "GATES_OFF=1");
  assert.match(await notice(), /\.stop-gates\.env changed during this session: GATES_OFF=1\n.*every gate off/);
  write(file, "# the same\nGATES_OFF='1'");
  assert.equal(await notice(), "");
  rmSync(file);
  assert.match(await notice(), /changed during this session: GATES_OFF=$/);
  assert.match(await log(), /GATES_OFF=\n.*GATES_OFF=1/);
});

test("a file that was there from the start is no change, and a compaction does not hide one", async () => {
  const { file, cwd } = newProject("GATES_OFF=footer");
  const { start, notice } = newSession(cwd);
  await start();
  assert.equal(await notice(), "");
  write(file, "GATES_OFF=footer,done-claim");
  assert.match(await start(), /^## Reply rules/);
  assert.match(await notice(), /GATES_OFF=footer,done-claim$/);
});

test("a file that switches every gate off is told at the start, or else at the first stop", async () => {
  const { cwd } = newProject("GATES_OFF=1");
  const started = newSession(cwd);
  assert.match(JSON.parse(await started.start()).systemMessage, /\.stop-gates\.env switches every gate off/);
  assert.equal(await started.notice(), "");
  assert.match(await newSession(cwd).notice(), /switches every gate off/);
});

test("the rules are given even if the state folder cannot be made", async () => {
  assert.match((await run(RUNNER, [], { input: START, env: { GATES_STATE_DIR: "/dev/null/x" } })).stdout, /^## Reply/);
});

test("another user's file counts, unless anyone may write there", { skip: process.getuid?.() !== 0 }, async () => {
  const { root, stopOn } = newProject("GATES_MAX_BLOCKS=3");
  const theirs = write(join(root, "src/.stop-gates.env"), "GATES_MAX_BLOCKS=4");
  chmodSync(join(root, "src"), 0o1777);
  assert.match((await stopOn(LINK)).reason, /1\/4$/);
  chownSync(theirs, 1234, 1234);
  const { reason, notice } = await stopOn(LINK);
  assert.deepEqual([reason.slice(-3), notice.includes(`Ignored ${theirs}`)], ["1/3", true]);
  chmodSync(join(root, "src"), 0o775);
  assert.match((await stopOn(LINK)).reason, /1\/4$/);
});

test("the hook passes a rule that is off, from the team's file too, and blocks for another", async () => {
  const cwd = newFolder();
  write(join(cwd, ".stop-gates.env"), "GATES_OFF=footer:plan-too-short");
  const [bare, none] = await Promise.all([BARE_NONE, LONG_EN].map((text) => stop(RUNNER, payload(text, { cwd }))));
  assert.deepEqual([bare!.stdout, none!.decision], ["", "block"]);
  assert.equal((await stop(URL_GATE, payload(LINK, { cwd }))).decision, "block"); // a lone gate knows its siblings
});
