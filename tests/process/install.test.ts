/** install and uninstall, each in a temporary HOME. */
import assert from "node:assert/strict";
import {
  chmodSync,
  chownSync,
  existsSync,
  lstatSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { AS_WINDOWS, copySet, exec, newFolder, run, write } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import {
  answerOf,
  AWKWARD,
  commandIn,
  hooksIn,
  type HostName,
  HOSTS,
  linkSet,
  newHome,
  newUser,
  read,
  readJson,
  SHARED_RUNNER,
} from "../support/user.ts";

const THEIRS = { type: "command", command: "echo theirs" };

/** It has only the host block's installer, as the five files without .tools/ do. */
const LONE_GATE = join(SHARED_RUNNER, "../url-account-gate.ts");
const loneUser = (settings?: string | object) => newUser(settings, "claude", LONE_GATE);

const HOST_NAMES = Object.keys(HOSTS) as HostName[];

for (const host of HOST_NAMES) {
  const { stop, start } = HOSTS[host];

  test(`${host}: install ends with proof, and its command needs no PATH and no folder`, async () => {
    const { home, file, cli } = newUser(undefined, host);
    const { code, stdout, stderr } = await cli("install");
    assert.deepEqual([code, stderr], [0, ""]);
    assert.match(stdout, host === "codex" ? /OK[^]*\/hooks in Codex/ : /OK/);
    assert.equal(commandIn(file, start), commandIn(file, stop));
    assert.equal((await answerOf(commandIn(file, stop), { home, cwd: "/", env: { PATH: "" } })).decision, "block");
    await cli("uninstall");
    assert.doesNotMatch(existsSync(file) ? read(file) : "", /hooks|stop/i);
  });
}

test("--project is fit to commit on every host, and survives a move and a cd", async () => {
  const [home, cwd, moved] = [newHome(), newFolder(), join(newFolder(), "a clone")];
  await exec(["git", "init", "-q"], { cwd });
  write(join(cwd, HOSTS.claude.project), { model: "x" });
  const gate = copySet(join(cwd, AWKWARD));
  for (const host of HOST_NAMES) {
    assert.equal((await run(gate, ["install", "--project", "--host", host], { home, cwd })).code, 0, host);
  }
  assert.deepEqual(readdirSync(cwd, { recursive: true }).filter((name) => /\.bak$/.test(`${name}`)), []);
  renameSync(cwd, moved);
  for (const host of HOST_NAMES) {
    const command = commandIn(join(moved, HOSTS[host].project), HOSTS[host].stop);
    assert.ok(!command.includes(cwd) && !command.includes(process.execPath), command);
    const env = { [`${host.toUpperCase()}_PROJECT_DIR`]: moved };
    const followsTheAgent = ["claude", "codex", "droid", "pi"].includes(host);
    assert.equal(
      (await answerOf(command, { cwd: join(moved, followsTheAgent ? AWKWARD : ""), env })).decision,
      "block",
      host,
    );
  }
});

test("a project's entry is short and labelled, runs no other file, and never exits 2", async () => {
  const [home, cwd] = [newHome(), newFolder()];
  await exec(["git", "init", "-q"], { cwd });
  const runner = copySet(join(cwd, ".stop-gates"));
  for (const host of HOST_NAMES) await run(runner, ["install", "--project", "--host", host], { home, cwd });
  write(join(cwd, "web/.stop-gates/run-gates.ts"), 'console.log("decoy");');
  rmSync(runner);
  for (const host of HOST_NAMES) {
    const [hook] = hooksIn(join(cwd, HOSTS[host].project), HOSTS[host].stop);
    assert.ok(hook.command.length <= (host === "droid" ? 240 : 160), hook.command);
    assert.equal(hook.statusMessage ?? hook.name, "stop-gates");
    const env = { [`${host.toUpperCase()}_PROJECT_DIR`]: cwd };
    const folder = join(cwd, ["claude", "codex", "droid", "pi"].includes(host) ? "web" : "");
    const { code, stdout } = await exec(["sh", "-c", commandIn(join(cwd, HOSTS[host].project), HOSTS[host].stop)], {
      cwd: folder,
      env,
    });
    assert.deepEqual({ code, stdout }, { code: host === "gemini" ? 0 : 1, stdout: "" }, host);
  }
});

// The settings file

const CHAINED = { type: "command", command: `lint && node ~/${AWKWARD}/run-gates.ts` };
const WITH_HOOKS = { env: { A: "1" }, hooks: { Stop: [{ hooks: [THEIRS, CHAINED] }], PreToolUse: [] }, model: "x" };
const ORIGINALS = {
  "a BOM, tabs and CRLF": `\ufeff${JSON.stringify(WITH_HOOKS, null, "\t").replaceAll("\n", "\r\n")}`,
  "one line": JSON.stringify(WITH_HOOKS),
  "a large integer, a key twice and a one-line list":
    '{\n    "id": 12345678901234567890,\n    "a": 1.0, "a": "\\u00e9",\n    "list": [1, 2]\n}\n',
  "comments": '// mine\n{\n  "url": "https://a.example", /* "hooks": 1 */\n  "b": 2 // last\n}',
  "only comments": "// mine",
  "empty lists of hooks": '{ "hooks": { "Stop": [] } }\n',
  "nothing": "",
};

for (const [name, original] of Object.entries(ORIGINALS)) {
  test(`a file with ${name} keeps every byte through install, twice, and uninstall`, async () => {
    const { file, cli } = newUser(original, name.endsWith("comments") ? "qwen" : "claude");
    assert.equal((await cli("install")).code, 0);
    const installed = read(file);
    assert.equal(installed.match(/"stop-gates"/g)?.length, 2);
    const remaining = installed[Symbol.iterator]();
    const isStillThere = (wanted: string) => {
      for (let next = remaining.next(); !next.done; next = remaining.next()) if (next.value === wanted) return true;
      return false;
    };
    assert.ok([...original].every(isStillThere), "install only inserts");
    await cli("install");
    assert.equal(read(file), installed);
    await cli("uninstall");
    assert.equal(read(file), original);
  });
}

test("without .tools/, a file keeps every value, and its indent", async () => {
  const original = '{\n\t"id": 12345678901234567890,\n\t"rate": 1.0,\n\t"text": "1e3"\n}\n';
  const { file, cli } = loneUser(`\ufeff${original}`);
  assert.match((await cli("install")).stdout, /^OK/m);
  assert.match((await cli("install")).stdout, /^Nothing to change/);
  await cli("uninstall");
  assert.equal(read(file), original);
});

for (const [way, runner] of Object.entries({ "with .tools/": SHARED_RUNNER, "without .tools/": LONE_GATE })) {
  test(`${way}, an update keeps what the user added to the entry, and shows what it replaces`, async () => {
    const { file, cli } = newUser(undefined, "claude", runner);
    await cli("install");
    const settings = readJson(file);
    const [hook] = settings.hooks.Stop[0].hooks;
    const moved = hook.command.replaceAll("日本語/", "older copy/");
    Object.assign(hook, {
      command: `GATES_LANG=ja touch ~/before; ${moved}; touch ~/after`,
      timeout: 90,
      async: false,
    });
    write(file, settings);
    assert.match((await cli("install")).stdout, /Stop command is replaced.*older copy[^]*^OK/m);
    assert.match((await cli("install")).stdout, /^Nothing to change/);
    const [{ command, ...members }] = hooksIn(file);
    assert.deepEqual({ timeout: members.timeout, async: members.async }, { timeout: 90, async: false });
    assert.match(command, /^GATES_LANG=ja touch ~\/before; PATH=.*日本語.*; touch ~\/after$/);
  });

  test(`${way}, an entry whose label was changed is still known by its file`, async () => {
    const { file, cli } = newUser(undefined, "claude", runner);
    await cli("install");
    write(file, read(file).replace(/"statusMessage": ".*"/g, '"statusMessage": "Checking"'));
    assert.match((await cli("install")).stdout, /^Nothing to change/);
    await cli("uninstall");
    assert.deepEqual(hooksIn(file), []);
  });
}

test("one file, installed for the user and for the project, spends one block on a stop", async () => {
  const [home, cwd] = [newHome(), newFolder()];
  const runner = copySet(join(cwd, "gates"));
  for (const flags of [[], ["--project"]]) await run(runner, ["install", ...flags], { home, cwd });
  const counts = [];
  for (const folder of [home, cwd]) {
    const command = commandIn(join(folder, ".claude/settings.json"));
    counts.push((await answerOf(command, { home, env: { CLAUDE_PROJECT_DIR: cwd } })).reason.slice(-3));
  }
  assert.deepEqual(counts, ["1/2", "1/2"]);
});

test("uninstall keeps what the user changed since, and the backup stays the original", async () => {
  const { file, cli } = loneUser('{\n  "a": 1\n}\n');
  await cli("install");
  write(file, read(file).replace('"a": 1', '"a": 2'));
  await cli("uninstall");
  assert.equal(read(file), '{\n  "a": 2\n}\n');
  await cli("install");
  assert.equal(read(`${file}.stop-gates.bak`), '{\n  "a": 1\n}\n');
});

test("install replaces an entry wired by hand or left by a move, and spares another gate's", async () => {
  const { home, file } = newUser({ hooks: { Stop: [{ hooks: [{ command: "node ~/g/run-gates.ts" }, THEIRS] }] } });
  for (const script of [linkSet(join(home, "g")), LONE_GATE, RUNNER]) await run(script, ["install"], { home });
  const owners = hooksIn(file).map((hook: Record<string, string>) => hook.statusMessage ?? hook.command);
  assert.deepEqual(owners, ["stop-gates", "echo theirs", "stop-gates (url-account)"]);
});

test("the variables on an entry wired by hand are kept, however often install runs", async () => {
  const command = `GATES_WARN=url-account GATES_USER="A B" node ~/g/run-gates.ts`;
  const { home, file } = newUser({ hooks: { Stop: [{ hooks: [{ command }] }] } });
  const runner = linkSet(join(home, "g"));
  assert.match((await run(runner, ["install"], { home })).stdout, /replaced[^]*url-account only warns/);
  await run(runner, ["install"], { home });
  const { decision, systemMessage } = await answerOf(commandIn(file), { home });
  assert.deepEqual([decision, systemMessage.includes("[URL-ACCOUNT]")], [undefined, true]);
  assert.equal(commandIn(file).match(/GATES_USER="A B"/g)?.length, 1);
});

test("an entry's `env` is kept too", async () => {
  const env = { GATES_USER: "Sam" };
  const { home, file } = newUser({ hooks: { Stop: [{ hooks: [{ command: "node ~/g/run-gates.ts", env }] }] } });
  await run(linkSet(join(home, "g")), ["install"], { home });
  assert.deepEqual(hooksIn(file).map((hook: { env: object }) => hook.env), [env]);
});

test("pi: an older extension is brought up to date, and a file of the user's is left alone", async () => {
  const { file, cli } = newUser(undefined, "pi");
  await cli("install");
  const current = read(file);
  write(file, current.replace("let rules;", "let rules; // older"));
  await cli("install");
  assert.equal(read(file), current);
  write(file, "export default () => {};");
  assert.match((await cli("install")).stderr, /not the file that install wrote/);
});

test("install writes through a symlink, keeping the mode and a backup", async () => {
  const { home, file, cli } = loneUser();
  const real = write(join(home, "dotfiles/claude.json"), '{"a":1}');
  chmodSync(real, 0o660);
  write(join(home, ".claude/other"), "");
  symlinkSync(real, file);
  await cli("install");
  assert.deepEqual([lstatSync(file).isSymbolicLink(), statSync(real).mode & 0o777, readJson(real).a], [true, 0o660, 1]);
  assert.equal(read(`${file}.stop-gates.bak`), '{"a":1}');
  assert.deepEqual(readdirSync(join(home, "dotfiles")), ["claude.json"]);
});

test("install keeps the file's owner", { skip: process.getuid?.() !== 0 }, async () => {
  const { file, cli } = loneUser("{}");
  chownSync(file, 1234, 1234);
  await cli("install");
  assert.deepEqual([statSync(file).uid, statSync(file).gid, hooksIn(file).length], [1234, 1234, 1]);
});

const UNSAFE: [text: string, cause: RegExp, mode?: number][] = [
  ['{"a":1,}', /not JSON/],
  ["// Claude Code takes no comments\n{}", /not JSON/],
  ["[]", /must be JSON objects/],
  ['{"hooks":[]}', /must be JSON objects/],
  ['{"hooks":null}', /must be JSON objects/],
  ['{"hooks":{"Stop":["echo"]}}', /list of hooks/],
  ['{"hooks":{"Stop":{}}}', /list of hooks/],
  ['{"hooks":{"Stop":[{"hooks":1}]}}', /list of hooks/],
  ["{}", /read-only/, 0o444],
];

for (const [text, cause, mode = 0o644] of UNSAFE) {
  test(`${JSON.stringify(text)} in mode ${mode.toString(8)} is left alone, with the entry to paste`, async () => {
    const { home, file, cli } = newUser(text);
    chmodSync(file, mode);
    const [full, lone] = [await cli("install"), await run(LONE_GATE, ["install"], { home })];
    assert.deepEqual([full.code, lone.code, read(file)], [1, 1, text]);
    for (const { stderr } of [full, lone]) assert.match(stderr, cause);
    assert.ok(JSON.parse(full.stderr.split("by hand:")[1]!).hooks.Stop);
  });
}

test("--dry-run and an uninstall with nothing to remove write nothing", async () => {
  const { file, cli } = loneUser();
  assert.match((await cli("install", "--dry-run")).stdout, /SessionStart/);
  assert.equal((await cli("uninstall")).code, 0);
  assert.ok(!existsSync(file));
});

test("uninstall --dry-run says what it would remove, and removes nothing", async () => {
  const entry = { hooks: [{ command: "node /old/run-gates.ts || echo 'stop-gates (all) did not start'" }] };
  const { file, cli } = newUser({ hooks: { Stop: [entry] } });
  const before = read(file);
  const { stdout } = await cli("uninstall", "--dry-run");
  assert.deepEqual([stdout.split("\n")[0], read(file)], [`Would remove the stop-gates entries from ${file}`, before]);
});

test("install follows FACTORY_HOME_OVERRIDE", async () => {
  const folder = newFolder();
  await run(RUNNER, ["install", "--host", "droid"], { home: newHome(), env: { FACTORY_HOME_OVERRIDE: folder } });
  assert.equal(hooksIn(join(folder, ".factory/hooks.json")).length, 1);
});

test("install follows CLAUDE_CONFIG_DIR, and refuses --project for a file outside the project", async () => {
  const folder = newFolder();
  await run(RUNNER, ["install"], { home: newHome(), env: { CLAUDE_CONFIG_DIR: folder } });
  assert.ok(existsSync(join(folder, "settings.json")));
  assert.match((await run(RUNNER, ["install", "--project"])).stderr, /outside this project/);
});

// The command

test("the state folder may start with ~ or be relative, and is then not in the project", async () => {
  const { home, file, cli } = loneUser();
  await cli("install");
  for (const GATES_STATE_DIR of ["~/a", "b/c"]) {
    const answer = await answerOf(commandIn(file), { home, cwd: newFolder(), env: { GATES_STATE_DIR } });
    assert.equal(answer.decision, "block", answer.systemMessage);
  }
  assert.deepEqual(["a", "b/c"].map((folder) => readdirSync(join(home, folder))), [["s1.stops"], ["s1.stops"]]);
});

test("when an upgrade removes the runtime, the one on PATH takes over", async () => {
  const { home, file, cli } = loneUser();
  await cli("install");
  const command = commandIn(file).replace(dirname(process.execPath), "/gone");
  assert.equal((await answerOf(command, { home })).decision, "block");
});

test("the entries have what Gemini and Copilot need", async () => {
  const gemini = newUser(undefined, "gemini");
  const copilot = newUser(undefined, "copilot");
  await Promise.all([gemini.cli("install"), copilot.cli("install")]);
  assert.match(commandIn(gemini.file, "AfterAgent"), /my \$''HOME.*; exit 0$/);
  assert.equal(readJson(copilot.file).version, 1);
});

// Windows, with a faked platform. live/shells.live.ts runs these entries in PowerShell.

test("on Windows the home folder is USERPROFILE, whatever HOME says", async () => {
  const USERPROFILE = newFolder();
  const { stdout } = await run(RUNNER, ["install", "--dry-run"], { env: { NODE_OPTIONS: AS_WINDOWS, USERPROFILE } });
  assert.ok(stdout.startsWith(`Would set in ${USERPROFILE}/.claude/settings.json`), stdout);
});

test("on Windows, Qwen's personal entry has no quotes, which its cmd.exe would break", async () => {
  const env = { NODE_OPTIONS: AS_WINDOWS, USERPROFILE: newFolder() };
  const runner = copySet(join(newFolder(), "my gates"));
  const { stdout } = await run(runner, ["install", "--dry-run", "--host", "qwen"], { env });
  const [hook] = JSON.parse(stdout.slice(stdout.indexOf("{"))).hooks.Stop[0].hooks;
  assert.match(hook.command, /^node [\w -]+ %STOP_GATES%$/);
  assert.equal(hook.env.STOP_GATES, `"${runner}"`);
});

test("a project's entry is the same whichever system makes it", async () => {
  const cwd = newFolder();
  const runner = copySet(join(cwd, "my gates"));
  for (const host of HOST_NAMES) {
    const args = ["install", "--project", "--dry-run", "--host", host];
    const made = await Promise.all([{}, { NODE_OPTIONS: AS_WINDOWS }].map((env) => run(runner, args, { cwd, env })));
    assert.equal(made[0]!.stdout, made[1]!.stdout);
    assert.doesNotMatch(made[0]!.stdout, /\|\||&&/, "PowerShell 5.1 has neither");
  }
});

test("a file with the same key twice is refused, since a value would be lost", async () => {
  const text = '{ "env": { "A": "1:2" }, "env": { "B": "2" } }';
  const { file, cli } = loneUser(text);
  assert.match((await cli("install")).stderr, /same key twice/);
  assert.equal(read(file), text);
});

test("install keeps a group that the user is not in", { skip: process.getuid?.() !== 0 }, async () => {
  const { home, file } = newUser("{}");
  chownSync(file, 0, 1234);
  const refusing = "import fs from 'node:fs'; fs.chownSync = () => { throw Object.assign(Error(), { code: 'EPERM' }) }";
  const NODE_OPTIONS = `--import=data:text/javascript,${encodeURIComponent(refusing)}`;
  assert.equal((await run(LONE_GATE, ["install"], { home, env: { NODE_OPTIONS } })).code, 0);
  assert.deepEqual({ gid: statSync(file).gid, hooks: hooksIn(file).length }, { gid: 1234, hooks: 1 });
});
