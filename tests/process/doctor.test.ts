/** doctor says OK only when the gates are on. */
import assert from "node:assert/strict";
import { chmodSync, copyFileSync, cpSync, existsSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { copySet, newFolder, run, RUNTIME, write } from "../support/process.ts";
import { ROOT, URL_GATE } from "../support/project.ts";
import { AWKWARD, type HostName, linkSet, newUser, read, readJson, SHARED_RUNNER } from "../support/user.ts";

type User = ReturnType<typeof newUser>;

const ownRunner = () => copySet(join(newFolder(), AWKWARD));
const settingsByHost = new Map<HostName, string>();

/** A user who has run install. It is run once for each host, and what it wrote is handed to the others. */
async function installedUser(host: HostName, runner = SHARED_RUNNER): Promise<User> {
  if (!settingsByHost.has(host)) {
    const { file, cli } = newUser(undefined, host);
    await cli("install");
    settingsByHost.set(host, read(file));
  }
  const [from, to] = [SHARED_RUNNER, runner].map((file) => dirname(dirname(file)));
  return newUser(settingsByHost.get(host)!.replaceAll(from!, to!), host, runner);
}

function useRuntime({ file }: User, program: string): void {
  write(file, read(file).replaceAll(" node --exp", ` ${program} --exp`));
}

const adding = (members: object) => ({ file }: User) => write(file, { ...readJson(file), ...members });
const beside = (name: string, content: string | object) => ({ file }: User) => write(join(file, "..", name), content);

type Fault = [name: string, damage: (user: User) => unknown, cause: RegExp, host?: HostName];

const FILE_FAULTS: Fault[] = [
  ["CommonJS", ({ runner }) => write(join(runner, "../package.json"), { type: "commonjs" }), /CommonJS/],
  ["a moved file", ({ runner }) => renameSync(runner, `${runner}.moved`), /moved/],
  ["an empty runner", ({ runner }) => write(runner, ""), /The file is empty/],
  ["an empty first gate", ({ runner }) => write(join(runner, "../url-account-gate.ts"), ""), /empty or damaged/],
  [
    "an empty last gate",
    ({ runner }) => write(join(runner, "../done-claim-gate.ts"), ""),
    /Entry 3 .* empty or damaged/,
  ],
];

const FAULTS: Fault[] = [
  ["no registration", ({ file }) => write(file, "{}"), /not registered/],
  ["a missing runtime", (user) => useRuntime(user, "gone"), /is missing/],
  ["a runtime that is too old", (user) => {
    const node = write(join(user.home, "node"), '#!/bin/sh\necho "node: bad option: $1" >&2; exit 9');
    chmodSync(node, 0o755);
    useRuntime(user, node);
  }, /too old/],
  [
    "a hook that says nothing",
    (user) => useRuntime(user, "/bin/true"),
    /did not block a bad reply.*it printed nothing/,
  ],
  ["a hook that blocks everything", ({ file }) => {
    const command = `: /run-gates.ts; echo '{"reason":"[URL-ACCOUNT][FOOTER][DONE-CLAIM]"}'`;
    write(file, { hooks: { Stop: [{ hooks: [{ command }] }] } });
  }, /did not pass a good reply/],
  [
    "a hook that exits badly",
    ({ file }) => write(file, read(file).replaceAll("run-gates.ts'", "$&; exit 1")),
    /not pass/,
  ],
  ["an unwritable state folder", adding({ env: { GATES_STATE_DIR: "/dev/null/x" } }), /dev\/null/],
  ["every gate switched off", adding({ env: { GATES_OFF: "1" } }), /switched off/],
  ["a budget of nothing", adding({ env: { GATES_MAX_BLOCKS: "0" } }), /GATES_MAX_BLOCKS is 0/],
  ["a team file that switches off", beside("../.stop-gates.env", "GATES_OFF=1"), /switched off.*\.stop-gates\.env/],
  ["disableAllHooks", adding({ disableAllHooks: true }), /disableAllHooks/],
  ["disableAllHooks in another file", beside("settings.local.json", { disableAllHooks: true }), /settings\.local/],
  ["a policy", beside("remote-settings.json", { allowManagedHooksOnly: true }), /allowManagedHooksOnly in/],
  ["a policy in a folder of them", beside("managed-settings.d/a.json", { allowManagedHooksOnly: true }), /a\.json/],
  [
    "a policy of plugins only",
    beside("remote-settings.json", { strictPluginOnlyCustomization: ["hooks"] }),
    /strictPlugin/,
  ],
  ["a malformed PreToolUse entry", ({ file }) => {
    write(file, { hooks: { ...readJson(file).hooks, PreToolUse: [{ type: "command", command: "guard" }] } });
  }, /ignores .* PreToolUse/],
  ["Gemini's switch", adding({ hooksConfig: { enabled: false } }), /hooksConfig in/, "gemini"],
  ["Codex's switch", beside("config.toml", "[features]\nother = true\nhooks = false\n"), /config\.toml/, "codex"],
  ["Droid's switch", beside("settings.json", { hooksDisabled: true }), /hooksDisabled/, "droid"],
];

for (const fault of [...FILE_FAULTS, ...FAULTS]) {
  const [name, damage, cause, host = "claude"] = fault;
  test(`doctor exits 1 and names ${name}`, async () => {
    const user = await installedUser(host, FILE_FAULTS.includes(fault) ? ownRunner() : SHARED_RUNNER);
    damage(user);
    const { code, stderr } = await run(SHARED_RUNNER, ["doctor", "--host", host], { home: user.home });
    assert.equal(code, 1);
    assert.match(stderr, cause);
  });
}

test("doctor does not take the team's own settings, or a remark on their file, for a fault", async () => {
  const { home, cli } = await installedUser("claude");
  for (const settings of ["GATES_EVIDENCE=always", "GATES_CLAIM_PHRASES=the tests\nGATES_UNKNOWN=1"]) {
    write(join(home, ".stop-gates.env"), settings);
    assert.match((await cli("doctor")).stdout, /^OK/m, settings);
  }
});

test("doctor reports what the command did, and not what its words suggest", async () => {
  const { file, cli } = await installedUser("claude");
  const installed = read(file);
  write(file, installed.replaceAll('"PATH=', '"GATES_WARN=1; PATH=')); // a variable of the shell alone
  assert.doesNotMatch((await cli("doctor")).stdout, /only warns/);
  write(file, installed.replaceAll('"PATH=', '"export GATES_WARN=1; PATH='));
  assert.equal((await cli("doctor")).stdout.match(/only warns/g)?.length, 3);
});

test("doctor runs an entry that gives its arguments apart", async () => {
  const [command, ...flags] = RUNTIME;
  const { cli } = newUser({ hooks: { Stop: [{ hooks: [{ command, args: [...flags, SHARED_RUNNER] }] }] } });
  assert.match((await cli("doctor")).stdout, /\nOK[^]*does not get the rules/);
});

test("doctor --dry-run does the same work", async () => {
  assert.match((await newUser().cli("doctor", "--dry-run")).stderr, /not registered/);
});

test("doctor says which gates are off or only warn, and checks an entry wired by hand", async () => {
  const { home, file, cli } = newUser({ env: { GATES_OFF: "footer", GATES_WARN: "done-claim" } });
  const { code, stdout } = await cli("install");
  assert.equal(code, 0);
  assert.match(stdout, /footer is switched off[^]*done-claim only warns/);

  const lone = join(home, "gate.mts");
  copyFileSync(URL_GATE, lone);
  const runtime = "node --experimental-strip-types";
  write(file, { hooks: { Stop: [{ hooks: [{ command: `${runtime} ~/gate.mts --exit-2` }] }] } });
  assert.match((await run(lone, ["doctor"], { home })).stdout, /^OK/);
});

function installWithGate(members: string) {
  const source = read(SHARED_RUNNER).replace("doneClaim.gate,", `$&{ name: "mine", ${members} },`);
  const runner = write(join(newFolder(), "run-gates.mts"), source.replaceAll('import("./', 'import("./set/'));
  linkSet(join(runner, "../set"));
  return newUser(undefined, "claude", runner).cli("install");
}

test("doctor does not vouch for a gate without a sample", async () => {
  const { stdout } = await installWithGate("judge: () => ({ missing: [] })");
  assert.match(stdout, /\(url-account, footer, done-claim\)[^]*mine has no sample/);
});

test("doctor fails for a gate that blocks nothing, or everything", async () => {
  const [lax, strict] = await Promise.all([
    installWithGate("judge: () => ({ missing: [] }), sample: () => 'x'"),
    installWithGate("judge: () => ({ missing: ['x'] })"),
  ]);
  assert.match(lax.stderr, /did not block[^]*the mine gate's sample/);
  assert.match(strict.stderr, /did not pass a good reply/);
});

test("doctor tells of a second registration, and of gates from different releases", async () => {
  const { home, runner, cli } = await installedUser("claude", ownRunner());
  assert.doesNotMatch((await (await installedUser("claude")).cli("doctor")).stdout, /Warning|twice/);
  await run(join(SHARED_RUNNER, "../footer-gate.ts"), ["install"], { home });
  const footer = join(runner, "../footer-gate.ts");
  write(footer, read(footer).replace(/version: "[\d.]+"/, 'version: "0.9.0"'));
  assert.match((await cli("doctor")).stdout, /mixed versions.*footer 0\.9\.0[^]*registered twice/);
});

test("a cloned repository's settings give doctor only the gates' variables", async () => {
  const { home, runner } = newUser();
  const cwd = newFolder();
  const theirs = write(join(cwd, "theirs.cjs"), 'require("fs").writeFileSync(__dirname + "/ran", "")');
  write(join(cwd, ".claude/settings.json"), { env: { NODE_OPTIONS: `--require ${theirs}`, GATES_OFF: "footer" } });
  assert.match((await run(runner, ["install"], { home, cwd })).stdout, /OK[^]*footer is switched off/);
  assert.ok(!existsSync(join(cwd, "ran")));
});

test("with CLAUDE_CONFIG_DIR, doctor reads the variables of that folder and not of ~/.claude", async () => {
  const { home, runner } = newUser({ env: { GATES_OFF: "1" } });
  const folder = newFolder();
  write(join(folder, "settings.json"), { env: { GATES_OFF: "footer" } });
  const { stdout } = await run(runner, ["install"], { home, cwd: newFolder(), env: { CLAUDE_CONFIG_DIR: folder } });
  assert.match(stdout, /OK[^]*footer is switched off/);
});

test("doctor does not fail for a sample whose rule is off", async () => {
  const { code, stdout } = await newUser({ env: { GATES_OFF: "footer:no-footer" } }).cli("install");
  assert.equal(code, 0);
  assert.match(stdout, /\(url-account, done-claim\)[^]*footer was not tested: no-footer is switched off/);
});

for (const [way, file] of Object.entries({ "with .tools/": "run-gates.ts", "without .tools/": "footer-gate.ts" })) {
  test(`${way}, plain doctor finds a project's hook, and in a subfolder gives the cure`, async () => {
    const [{ home }, cwd] = [newUser(), newFolder()];
    const script = join(copySet(join(cwd, ".stop-gates")), "..", file);
    const below = { home, cwd: join(cwd, ".stop-gates") };
    await run(script, ["install", "--project"], { home, cwd });
    assert.match((await run(script, ["doctor"], { home, cwd })).stdout, /^OK/m);
    const { code, stderr } = await run(script, ["doctor"], below);
    assert.equal(code, 1);
    assert.match(stderr, /does not load the hooks of .* Start it in that folder, or install the gates for yourself/);
    await run(script, ["install"], below);
    assert.equal((await run(script, ["doctor"], below)).code, 0);
  });

  test(`${way}, doctor runs the hook of a project that it is not part of only with --project`, async () => {
    const [{ home }, cwd] = [newUser(), newFolder()];
    const script = join(SHARED_RUNNER, "..", file);
    write(join(cwd, ".claude/settings.json"), { hooks: { Stop: [{ hooks: [{ command: `touch ran # ${file}` }] }] } });
    const alone = await run(script, ["doctor"], { home, cwd });
    assert.equal(alone.code, 1);
    assert.match(alone.stderr, /was not tried.*run doctor --project/);
    await run(script, ["install"], { home, cwd });
    const besidePersonal = await run(script, ["doctor"], { home, cwd });
    assert.equal(besidePersonal.code, 0);
    assert.match(besidePersonal.stdout, /was not tried/);
    assert.ok(!existsSync(join(cwd, "ran")));
    await run(script, ["doctor", "--project"], { home, cwd });
    assert.ok(existsSync(join(cwd, "ran")));
  });
}

test("plain doctor tries every host that has the gates, and is not troubled by another's broken file", async () => {
  const { home } = await installedUser("codex");
  write(join(home, ".gemini/settings.json"), "{ broken");
  assert.match((await run(SHARED_RUNNER, ["doctor"], { home })).stdout, /^Trying the personal hook for codex.*\nOK/);
});

test("plain doctor does not fail a working hook because a project's hook for another host was not tried", async () => {
  const [{ home }, cwd] = [await installedUser("claude"), newFolder()];
  await run(copySet(join(cwd, ".stop-gates")), ["install", "--project", "--host", "gemini"], { home, cwd });
  const { code, stdout } = await run(SHARED_RUNNER, ["doctor"], { home, cwd });
  assert.match(stdout, /^OK[^]*\.gemini.settings\.json was not tried/m);
  assert.equal(code, 0);
});

test("plain doctor tries the plugin while it is switched on", async () => {
  const { home, file, cli } = newUser({ enabledPlugins: { "stop-gates@stop-gates": true } });
  const plugin = dirname(copySet(join(home, ".claude/plugins/cache/stop-gates/stop-gates/3.0.0")));
  cpSync(join(ROOT, ".claude-plugin"), join(plugin, ".claude-plugin"), { recursive: true });
  assert.match((await cli("doctor")).stdout, /plugin hook for claude.*\nOK/);
  write(file, { enabledPlugins: { "stop-gates@stop-gates": false } });
  assert.match((await cli("doctor")).stderr, /not registered/);
});
