/** The README's examples, from an empty HOME. The plugin and npm lines are tried by test:live and test:package. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gates } from "../../run-gates.ts";
import { copySet, newFolder, payload, run, stop, write } from "../support/process.ts";
import { GATE_FILES, ROOT, RUNNER } from "../support/project.ts";
import { examples, follow, README, scriptAfter } from "../support/readme.ts";
import { LINK, LONG_EN } from "../support/samples.ts";
import { prompt, reply, toolCall, transcript } from "../support/transcript.ts";
import { commandIn, read, readJson } from "../support/user.ts";

/** Stands in for the host: it runs the hook of that settings file on each of these replies, in one turn. */
function fakeClaude(home: string, settings: string, replies: string[]): void {
  const hook = write(join(home, "hook.sh"), commandIn(settings));
  const stops = replies.map((text, index) =>
    `echo '${JSON.stringify(payload(text, { stop_hook_active: index > 0 }))}' | CLAUDE_PROJECT_DIR=$PWD sh ${hook}`
  );
  chmodSync(write(join(home, "bin/claude"), ["#!/bin/sh", ...stops].join("\n")), 0o755);
}

function addTodoGate(runner: string): void {
  write(join(runner, "../todo-gate.ts"), examples("ts")[1]!);
  write(
    runner,
    read(runner).replace(/export const gates.*/, 'const todo = await import("./todo-gate.ts");\n$&todo.gate,'),
  );
}

const provenIn = ({ stdout }: { stdout: string }) => /^OK.*\((.*)\)/m.exec(stdout)?.[1];

test("the first example is blocked as shown, and the other replies pass", async () => {
  const [bad, reason, ...good] = examples("text");
  assert.equal((await run(RUNNER, ["check"], { input: bad })).stdout.trim(), reason);
  const replies = [good[0]!, `${LONG_EN}\n${good[1]}`, `${LONG_EN}\n${good[2]}`];
  assert.deepEqual(replies.flatMap((reply) => gates.flatMap((gate) => gate.judge(reply).missing)), []);
});

test("each way of installing by curl ends with proof", async () => {
  const scripts = ["## Install", "Or take one gate", "## クイックスタート"].map(scriptAfter);
  const proofs = await Promise.all(scripts.map(async (script) => provenIn(await follow(script, newFolder()))));
  assert.deepEqual(proofs, ["url-account, footer, done-claim", "footer", "url-account, footer, done-claim"]);
});

test("a person tries them: replay, a session that only warns, and the log", async () => {
  const home = newFolder();
  await follow(scriptAfter("## Install"), home);
  transcript([prompt("Go.", "p1"), reply(LINK)], join(home, ".claude/projects/app"));
  fakeClaude(home, join(home, ".claude/settings.json"), ["Fixed."]);
  const { code, stdout } = await follow(scriptAfter("**Try them first.**"), home);
  assert.equal(code, 0);
  assert.match(stdout, /url-account: 1 judged, 1 blocked[^]*^\{"systemMessage"[^]*done-claim +unmet +.*"Fixed\."/m);
});

test("a wrong block: the log names the rule, check reports it, and the team's file switches it off", async () => {
  const home = newFolder();
  await follow(scriptAfter("## Install"), home);
  const bare = `${LONG_EN}\nNext for you: none\nWhat happens next: none\nThis session: safe to close`;
  write(join(home, "reply.md"), bare);
  assert.equal((await stop(RUNNER, payload(bare), { home })).decision, "block");
  const { stdout } = await follow(scriptAfter("**After a wrong block**"), home);
  assert.match(stdout, /footer:plan-too-short +1[^]*"codes":\["plan-too-short"\][^]*still blocks/);
  assert.equal((await stop(RUNNER, payload(bare, { session_id: "s2" }), { home })).stdout, "");
});

test("the Japanese settings are heeded by replay and log", async () => {
  const home = newFolder();
  await follow(scriptAfter("## クイックスタート"), home);
  transcript([prompt("Go.", "p1"), reply("https://github.com/a/b Fixed.")], join(home, ".claude/projects/app"));
  const { stdout } = await follow(scriptAfter("設定は、環境変数か"), home);
  assert.match(stdout, /url-account: 1 judged, 0 blocked[^]*とありますが[^]*直近 7 日間/);
});

test("the one-line fetch leaves a judge", async () => {
  const home = newFolder();
  await follow(scriptAfter("If you need only `judge`"), home);
  const { judge, recordOf } = await import(pathToFileURL(join(home, "footer-judge.mts")).href);
  assert.deepEqual([judge(LONG_EN).codes, recordOf], [["no-footer"], undefined]);
});

test("a team shares its settings, and its CI fails only on a turn that ended unmet", async () => {
  const home = newFolder();
  const project = newFolder();
  await follow(scriptAfter("## Install"), home);
  assert.match((await follow(scriptAfter("**In a team**"), home, project)).stdout, /^OK[^]*\.stop-gates\.env/m);
  const codeAfter = async (...accounts: string[]) => {
    const replies = accounts.map((account) => `See https://github.com/acme/app (open as **${account}**)`);
    fakeClaude(home, join(project, ".claude/settings.json"), replies);
    return (await follow(scriptAfter("**In CI**"), home, project)).code;
  };
  assert.deepEqual([await codeAfter("bob", "acme-dev"), await codeAfter("bob", "eve", "joe")], [0, 2]);
});

test("an added gate runs after one import and one entry, and an update keeps it", async () => {
  const home = newFolder();
  const runner = copySet(join(home, ".claude/hooks/stop-gates"));
  addTodoGate(runner);
  assert.match((await stop(runner, payload("TODO"))).reason, /^\[TODO\][^]*1\/2$/);
  assert.equal((await stop(runner, payload("TODO"), { env: { GATES_OFF: "todo:left" } })).stdout, "");
  assert.match((await run(runner, ["rules"])).stdout, /### todo\nLeave no/);
  for (const file of GATE_FILES) write(join(runner, "..", file), "// an older release");
  assert.equal(provenIn(await follow(scriptAfter("**To update**"), home)), "todo, url-account, footer, done-claim");
});

test("the runner of one's own reads the record, and blocks once", async () => {
  const mine = write(join(copySet(newFolder()), "../mine.ts"), examples("ts")[0]!);
  const decisionAfter = async (error: boolean, stop_hook_active = false) => {
    const transcript_path = transcript([
      prompt("Go.", "p1"),
      ...toolCall({ name: "Bash", command: "npm test", error }),
    ]);
    return (await stop(mine, payload("Tests pass.", { transcript_path, stop_hook_active }))).decision;
  };
  assert.deepEqual(await Promise.all([decisionAfter(false), decisionAfter(true), decisionAfter(true, true)]), [
    "pass",
    "block",
    "pass",
  ]);
});

test("the settings wired by hand satisfy doctor, and give the rules", async () => {
  const home = newFolder();
  write(join(home, ".claude/settings.json"), examples("json")[0]!);
  assert.match((await run(copySet(join(home, ".claude/hooks/stop-gates")), ["doctor"], { home })).stdout, /^OK/);
  const start = write(join(home, "start.sh"), commandIn(join(home, ".claude/settings.json"), "SessionStart"));
  const event = JSON.stringify({ session_id: "s1", hook_event_name: "SessionStart" });
  assert.match((await follow(`echo '${event}' | sh ${start}`, home)).stdout, /^## Reply rules/);
});

test("the two account maps do what is said of them", () => {
  const [solo, team] = README.match(/(?<=GATES_ACCOUNTS=")[^"]*/g)!;
  const missing = (text: string, GATES_ACCOUNTS?: string) =>
    gates[0]!.judge(text, { settings: { GATES_ACCOUNTS } }).missing;
  assert.deepEqual(missing("https://github.com/a/b https://github.com/settings/keys", solo), [
    "https://github.com/settings/keys",
  ]);
  const note = "(open as **acme-ci**)";
  assert.deepEqual(missing(`https://github.com/acme/app ${note}\n${LINK} ${note}`, team), [LINK]);
});

test("the README names every setting, the notes' tables are in the code, and the plugin runs a file that is there", () => {
  const source = GATE_FILES.map((file) => readFileSync(join(ROOT, file), "utf8")).join();
  assert.deepEqual(source.match(/GATES_[A-Z_]+/g)!.filter((name) => !README.includes(`\`${name}\``)), []);
  const tables = read(join(ROOT, "tests/README.md")).match(/(?<=`)[A-Z_]+(?=`)/g)!;
  const code = source + read(join(ROOT, ".tools/hosts.ts"));
  assert.deepEqual(tables.filter((name) => !code.includes(`const ${name}`)), []);
  const { hooks } = readJson(join(ROOT, readJson(join(ROOT, ".claude-plugin/plugin.json")).hooks));
  assert.ok(existsSync(join(ROOT, /_ROOT\}([^"]*)/.exec(hooks.Stop[0].hooks[0].command)![1]!)));
});
