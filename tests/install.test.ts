/** install, uninstall and doctor, each in a temporary HOME. */
import assert from "node:assert/strict";
import {
  chmodSync,
  copyFileSync,
  existsSync,
  lstatSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { copySet, exec, IS_DENO, newFolder, type Options, payload, run, write } from "./support/process.ts";
import { FOOTER_GATE, RUNNER, URL_GATE } from "./support/project.ts";
import { fixture, LINK } from "./support/samples.ts";

const AWKWARD = "my $HOME's `gates` 日本語";
const THEIRS = { type: "command", command: "echo theirs" };
const FILES = {
  claude: [".claude/settings.json", ".claude/settings.json", "Stop"],
  codex: [".codex/hooks.json", ".codex/hooks.json", "Stop"],
  gemini: [".gemini/settings.json", ".gemini/settings.json", "AfterAgent"],
  copilot: [".copilot/hooks/stop-gates.json", ".github/hooks/stop-gates.json", "agentStop"],
  qwen: [".qwen/settings.json", ".qwen/settings.json", "Stop"],
} as const;

const readJson = (file: string) => JSON.parse(readFileSync(file, "utf8"));

function commandIn(file: string, event = "Stop"): string {
  const [entry] = readJson(file).hooks[event];
  return (entry.hooks?.[0] ?? entry).command;
}

async function blocks(command: string, options: Options): Promise<boolean> {
  return (await exec(["/bin/sh", "-c", command], { ...options, input: payload(LINK) })).stdout.includes('"block"');
}

/** A HOME with the set in it and, if given, Claude Code settings. */
function newUser(settings?: string | object) {
  const home = newFolder();
  const [runner, file] = [copySet(join(home, AWKWARD)), join(home, ".claude/settings.json")];
  if (settings !== undefined) write(file, settings);
  return { home, runner, file, cli: (...args: string[]) => run(runner, args, { home }) };
}

for (const [host, [userFile, projectFile, event]] of Object.entries(FILES)) {
  test(`${host}: install ends with proof, and its command needs no PATH and no folder`, async () => {
    const { home, cli } = newUser();
    const { code, stdout, stderr } = await cli("install", "--host", host);
    assert.deepEqual([code, stderr], [0, ""]);
    assert.match(stdout, host === "codex" ? /OK[^]*\/hooks in Codex/ : /OK/);
    assert.ok(await blocks(commandIn(join(home, userFile), event), { home, cwd: "/", env: { PATH: "" } }));
    await cli("uninstall", "--host", host);
    assert.equal(readJson(join(home, userFile)).hooks, undefined);
  });

  test(`${host}: --project is fit to commit, and survives a move and a cd`, async () => {
    const [cwd, moved] = [newFolder(), join(newFolder(), "a clone")];
    await exec(["git", "init", "-q"], { cwd });
    assert.equal((await run(copySet(join(cwd, AWKWARD)), ["install", "--project", "--host", host], { cwd })).code, 0);
    renameSync(cwd, moved);
    const command = commandIn(join(moved, projectFile), event);
    assert.ok(!command.includes(cwd) && !command.includes(process.execPath), command);
    assert.ok(
      await blocks(command, { cwd: join(moved, AWKWARD), env: { [`${host.toUpperCase()}_PROJECT_DIR`]: moved } }),
    );
  });
}

test("install keeps every other key and hook, leaves one entry, and uninstall puts things back", async () => {
  const chained = { type: "command", command: `lint && node ~/${AWKWARD}/run-gates.ts` };
  const before = { env: { A: "1" }, hooks: { Stop: [{ hooks: [THEIRS, chained] }], PreToolUse: [] }, model: "x" };
  const { file, cli } = newUser(`\ufeff${JSON.stringify(before, null, "\t").replaceAll("\n", "\r\n")}`);
  await cli("install");
  const once = readFileSync(file, "utf8");
  await cli("install");
  assert.equal(readFileSync(file, "utf8"), once);
  assert.match(once, /\r\n\t"model"/);
  assert.deepEqual(["Stop", "SessionStart"].map((event) => readJson(file).hooks[event].length), [2, 1]);
  await cli("uninstall");
  assert.deepEqual(readJson(file), before);
});

test("install replaces an entry wired by hand or left by a move, and spares another gate's", async () => {
  const { home, file } = newUser({ hooks: { Stop: [{ hooks: [{ command: "node ~/g/run-gates.ts" }, THEIRS] }] } });
  for (const script of [copySet(join(home, "g")), FOOTER_GATE, RUNNER]) await run(script, ["install"], { home });
  const commands = readJson(file).hooks.Stop.flatMap((group: { hooks: typeof THEIRS[] }) =>
    group.hooks.map((hook) => hook.command)
  );
  assert.deepEqual(commands.map((command: string) => /theirs|\((\w+)\)/.exec(command)![0]), [
    "theirs",
    "(footer)",
    "(all)",
  ]);
});

test("the entries that version 1.0.0 wrote are still recognised", async () => {
  const { file, cli } = newUser(readFileSync(fixture("settings-1.0.0.json"), "utf8"));
  await cli("uninstall");
  assert.deepEqual(readJson(file), {});
});

test("install writes through a symlink, keeping the mode and a backup", async () => {
  const { home, file, cli } = newUser();
  const real = write(join(home, "dotfiles/claude.json"), '{"a":1}');
  chmodSync(real, 0o660);
  write(join(home, ".claude/other"), "");
  symlinkSync(real, file);
  await cli("install");
  assert.deepEqual([lstatSync(file).isSymbolicLink(), statSync(real).mode & 0o777, readJson(real).a], [true, 0o660, 1]);
  assert.equal(readFileSync(`${file}.stop-gates.bak`, "utf8"), '{"a":1}');
  assert.deepEqual(readdirSync(join(home, "dotfiles")), ["claude.json"]);
});

test("a file that does not parse or has a strange shape is left alone, with the reason", async () => {
  for (
    const text of [
      '{"a":1,}',
      "// note\n{}",
      "[]",
      '{"hooks":[]}',
      '{"hooks":{"Stop":{}}}',
      '{"hooks":{"Stop":[{"hooks":1}]}}',
    ]
  ) {
    const { file, cli } = newUser(text);
    const { code, stderr } = await cli("install");
    assert.deepEqual([code, readFileSync(file, "utf8")], [1, text]);
    assert.match(stderr, /settings\.json.*nothing was changed\. \w+/);
  }
});

test("--dry-run and an uninstall with nothing to remove write nothing", async () => {
  const { file, cli } = newUser();
  assert.match((await cli("install", "--dry-run")).stdout, /SessionStart/);
  assert.equal((await cli("uninstall")).code, 0);
  assert.ok(!existsSync(file));
});

test("install follows CLAUDE_CONFIG_DIR, and refuses --project for a file outside the project", async () => {
  const folder = newFolder();
  await run(RUNNER, ["install"], { env: { CLAUDE_CONFIG_DIR: folder } });
  assert.ok(existsSync(join(folder, "settings.json")));
  assert.match((await run(RUNNER, ["install", "--project"])).stderr, /outside this project/);
});

test("under Deno, install registers Deno with least permissions", { skip: !IS_DENO }, async () => {
  const { file, cli } = newUser();
  await cli("install");
  assert.deepEqual(commandIn(file).match(/-A\b|--allow-\w+=?/g), ["--allow-read", "--allow-env=", "--allow-write="]);
});

test("a command that cannot start tells the person and exits 0, so that Gemini does not loop", async () => {
  const { home, cli } = newUser();
  await cli("install", "--host", "gemini");
  const command = commandIn(join(home, FILES.gemini[0]), "AfterAgent").replace(process.execPath, "/gone/node");
  const { code, stdout } = await exec(["/bin/sh", "-c", command]);
  assert.deepEqual([code, Object.keys(JSON.parse(stdout))], [0, ["systemMessage"]]);
});

test("the entries have what Gemini and Copilot need", async () => {
  const { home, cli } = newUser();
  for (const host of ["gemini", "copilot"]) await cli("install", "--host", host);
  assert.match(commandIn(join(home, FILES.gemini[0]), "AfterAgent"), /my \$''HOME.*; exit 0$/);
  assert.equal(readJson(join(home, FILES.copilot[0])).version, 1);
});

type User = ReturnType<typeof newUser>;

function useRuntime({ file }: User, program: string): void {
  write(file, readFileSync(file, "utf8").replaceAll(process.execPath, program));
}

const FAULTS: [string, (user: User) => unknown, RegExp][] = [
  ["no registration", ({ file }) => write(file, "{}"), /not registered/],
  ["a moved file", ({ runner }) => renameSync(runner, `${runner}.moved`), /moved/],
  ["a missing runtime", (user) => useRuntime(user, "/gone/node"), /runtime is missing/],
  ["a runtime that is too old", (user) => {
    const node = write(join(user.home, "node"), '#!/bin/sh\necho "node: bad option: $1" >&2; exit 9');
    chmodSync(node, 0o755), useRuntime(user, node);
  }, /too old/],
  ["a hook that says nothing", (user) => useRuntime(user, "true"), /did not block a bad reply: it said nothing/],
  ["a hook that blocks everything", ({ file }) => {
    const command = `echo '{"reason":"[URL-ACCOUNT][FOOTER][DONE-CLAIM]"}' # /run-gates.ts`;
    write(file, { hooks: { Stop: [{ hooks: [{ command }] }] } });
  }, /did not pass a good reply/],
  [
    "an unwritable state folder",
    ({ file }) => write(file, { ...readJson(file), env: { GATES_STATE_DIR: "/dev/null/x" } }),
    /dev\/null/,
  ],
  [
    "every gate switched off",
    ({ file }) => write(file, { ...readJson(file), env: { GATES_OFF: "1" } }),
    /switched off/,
  ],
  ["disableAllHooks", ({ file }) => write(file, { ...readJson(file), disableAllHooks: true }), /disableAllHooks/],
];
if (!IS_DENO) {
  FAULTS.push([
    "a CommonJS package.json",
    ({ runner }) => write(join(runner, "../package.json"), { type: "commonjs" }),
    /CommonJS/,
  ]);
}

for (const [name, damage, cause] of FAULTS) {
  test(`doctor exits 1 and names ${name}`, async () => {
    const user = newUser();
    await user.cli("install");
    damage(user);
    const { code, stderr } = await run(RUNNER, ["doctor"], { home: user.home });
    assert.equal(code, 1);
    assert.match(stderr, cause);
  });
}

test("doctor says which gates are off or only warn, and checks an entry wired by hand", async () => {
  const { home, cli } = newUser({ env: { GATES_OFF: "footer", GATES_WARN: "done-claim" } });
  const { code, stdout } = await cli("install");
  assert.equal(code, 0);
  assert.match(stdout, /footer is switched off[^]*done-claim only warns/);

  const lone = join(home, "gate.mts");
  copyFileSync(URL_GATE, lone);
  const command = IS_DENO ? "deno run -A" : "node --experimental-strip-types";
  write(join(home, ".claude/settings.json"), {
    hooks: { Stop: [{ hooks: [{ command: `${command} ~/gate.mts --exit-2` }] }] },
  });
  assert.match((await run(lone, ["doctor"], { home })).stdout, /^OK/);
});
