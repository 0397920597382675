/** The README's examples, from an empty HOME. The plugin and npm lines are tried by test:live and test:package. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gates } from "../../run-gates.ts";
import { copySet, newFolder, payload, run, stop, write } from "../support/process.ts";
import { GATE_FILES, ROOT, RUNNER } from "../support/project.ts";
import { ARCHIVE, examples, follow, README, scriptAfter } from "../support/readme.ts";
import { ATTENDED, LINK, LONG_EN } from "../support/samples.ts";
import { type Call, prompt, reply, toolCall, transcript } from "../support/transcript.ts";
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

test("the block and the notice are as shown, and the other replies pass", async () => {
  const [block, notice, ...good] = examples("text");
  const stopAfter = (text: string, ...calls: Call[]) => {
    const transcript_path = transcript([prompt("Go.", "p1"), ...calls.flatMap(toolCall)]);
    return stop(RUNNER, payload(text, { transcript_path }), { env: ATTENDED });
  };
  const failed = { name: "Bash", command: "npm test", output: "Tests: 2 failed", error: true };
  assert.equal((await stopAfter("All tests pass.", failed)).reason, block);
  assert.equal(
    `⎿  Stop says: ${(await stopAfter("Added.", { name: "Edit", file: "cart.ts", lines: 25 })).notice}`,
    notice,
  );
  assert.deepEqual(good.flatMap((reply) => gates.flatMap((gate) => gate.judge(`${LONG_EN}\n${reply}`).missing)), []);
});

test("each way of installing by curl ends with proof", async () => {
  const scripts = ["## Install", "To take only one gate", "## クイックスタート"].map(scriptAfter);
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

test("a download that is cut short changes nothing", async () => {
  const home = newFolder();
  const gate = write(join(home, ".claude/hooks/stop-gates/done-claim-gate.ts"), "// an older release");
  const { code } = await follow(scriptAfter("## Install"), home, home, ["sh", "-c"], ARCHIVE.subarray(0, -2000));
  assert.notEqual(code, 0);
  assert.deepEqual(readdirSync(join(gate, "..")), ["done-claim-gate.ts"]);
  assert.equal(read(gate), "// an older release");
});

test("the curl line of 2.0.0 still gives a working install", async () => {
  const home = newFolder();
  const tools = "cli doctor hosts install json-edit log pi replay table".split(" ").map((name) => `.tools/${name}.ts`);
  const script = `curl -fsSL --create-dirs -o "g/#1" "$REPO/raw/main/{${[
    ...GATE_FILES,
    "run-gates.ts",
    "package.json",
    ...tools,
  ]}}"
    node g/run-gates.ts install --host codex; node g/run-gates.ts log; node g/run-gates.ts rules; node g/run-gates.ts profiles`;
  const { stdout, stderr } = await follow(script, home);
  assert.match(stdout, /^OK[^]*0 turns[^]*Reply rules/m);
  assert.doesNotMatch(stdout, /whose/);
  assert.match(stderr, /profiles needs \.tools\/browser\.ts/);
});

test("after a wrong block, the code in its brackets switches the rule off", async () => {
  const home = newFolder();
  const bare = `${LONG_EN}\nNext for you: none\nWhat happens next: none\nThis session: safe to close`;
  assert.match((await stop(RUNNER, payload(bare), { home })).reason, /\(plan-too-short\)/);
  await follow(scriptAfter("**After a wrong block**"), home);
  assert.equal((await stop(RUNNER, payload(bare, { session_id: "s2" }), { home })).stdout, "");
});

test("a team shares its settings, and its CI fails only on a turn that ended unmet", async () => {
  const home = newFolder();
  const project = newFolder();
  write(join(project, ".stop-gates.env"), "GATES_ACCOUNTS=github.com/acme=acme-dev");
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
  assert.equal(provenIn(await follow(scriptAfter("## Install"), home)), "todo, url-account, footer, done-claim");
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
  const entry = [{ hooks: [{ type: "command", command: /\*\*By hand:\*\*[^]*?`(node [^`]*)`/.exec(README)![1] }] }];
  write(join(home, ".claude/settings.json"), { hooks: { Stop: entry, SessionStart: entry } });
  assert.match((await run(copySet(join(home, ".claude/hooks/stop-gates")), ["doctor"], { home })).stdout, /^OK/m);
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
