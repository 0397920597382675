/** The person's own hooks run as before, whatever install and uninstall do. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { run, write } from "../support/process.ts";
import { hooksIn, linkSet, newUser, read, readJson } from "../support/user.ts";

const group = (...commands: string[]) => ({ hooks: commands.map((command) => ({ type: "command", command })) });
const OUTDATED = "node /old/run-gates.ts || echo 'stop-gates (all) did not start'";
const commandsIn = (file: string, event?: string) =>
  hooksIn(file, event).map(({ command }: { command: string }) =>
    command.includes("NODE_COMPILE_CACHE") ? "ours" : command
  );

test("a hook is ours only if it runs this file as a hook and nothing else", async () => {
  const ours = [
    "node ~/g/run-gates.ts",
    `GATES_USER="A B" '/usr/bin/node' --no-warnings "$HOME"/g/run-gates.ts --exit-2; exit 0`,
    "deno run -A ${HOME}/g/run-gates.ts",
  ];
  const theirs = [
    "node ~/g/run-gates.ts log --strict",
    "node ~/g/run-gates.ts --version",
    "deno lint ~/g/run-gates.ts",
    "node ~/wrapper.js ~/g/run-gates.ts",
    "node ~/g/run-gates.ts | tee ~/answers",
    "node ~/other/run-gates.ts",
  ];
  const { home, file } = newUser({ hooks: { Stop: [group(...ours, ...theirs)] } });
  await run(linkSet(join(home, "g")), ["uninstall"], { home });
  assert.deepEqual(commandsIn(file), theirs);
});

test("a hook that only reads the log is no second registration", async () => {
  const { home, file } = newUser({ hooks: { Stop: [group("node ~/g/run-gates.ts log --strict")] } });
  assert.doesNotMatch((await run(linkSet(join(home, "g")), ["install"], { home })).stdout, /Warning/);
  assert.equal(hooksIn(file).length, 2);
});

test("codex: an update moves none of theirs, and uninstall names each that it must move", async () => {
  const hooks = { Stop: [group("before"), group(OUTDATED), group("after")], SessionStart: [group(OUTDATED, "beside")] };
  const { file, cli } = newUser({ hooks }, "codex");
  assert.doesNotMatch((await cli("install")).stdout, /Warning/);
  assert.doesNotMatch(read(file), /\/old\//);
  assert.deepEqual([commandsIn(file), commandsIn(file, "SessionStart")], [["before", "ours", "after"], [
    "ours",
    "beside",
  ]]);
  const { stdout } = await cli("uninstall");
  assert.deepEqual(stdout.match(/(?<=trust it again in \/hooks:\n +)\w+/g), ["after", "beside"]);
});

test("other hosts need no such warning", async () => {
  const { cli } = newUser({ hooks: { Stop: [group(OUTDATED), group("after")] } });
  assert.doesNotMatch((await cli("uninstall")).stdout, /Warning/);
});

const GUARD = { PreToolUse: [group("guard")] };
const STOP = { Stop: [group("theirs")] };

/** Their files, and the files in which ours must then be for Stop and for SessionStart. */
const DROID: [files: Record<string, object>, stop: string, start: string][] = [
  [{ "settings.json": { hooks: STOP } }, "settings.json", "settings.json"],
  [{ "hooks/hooks.json": GUARD }, "hooks/hooks.json", "hooks/hooks.json"],
  [{ "hooks.json": GUARD, "settings.json": { hooks: STOP } }, "settings.json", "hooks.json"],
  [{ "hooks.json": GUARD, "hooks/hooks.json": STOP }, "hooks.json", "hooks.json"],
];

for (const [files, stop, start] of DROID) {
  test(`droid: beside ${Object.keys(files).join(" and ")}, ours hide nothing and uninstall leaves no trace`, async () => {
    const { file, cli } = newUser(undefined, "droid");
    const at = (name: string) => join(file, "..", name);
    for (const [name, content] of Object.entries(files)) write(at(name), content);
    assert.match((await cli("install")).stdout, /OK/);
    assert.deepEqual([commandsIn(at(stop)).at(-1), commandsIn(at(start), "SessionStart")], ["ours", ["ours"]]);
    assert.equal(existsSync(file), "hooks.json" in files);
    await cli("uninstall");
    for (const [name, content] of Object.entries(files)) assert.deepEqual(readJson(at(name)), content);
  });
}

test("droid: an update leaves ours where they are, if they hide nothing there", async () => {
  const { file, cli } = newUser({ Stop: [group(OUTDATED)] }, "droid");
  write(join(file, "../settings.json"), { hooks: GUARD });
  await cli("install");
  assert.deepEqual(commandsIn(file), ["ours"]);
});

test("uninstall names what it leaves behind", async () => {
  const { home, runner, file, cli } = newUser("{}");
  await cli("install");
  write(join(home, ".cache/stop-gates/made-by-node-alone"), "");
  const [, left = ""] = (await cli("uninstall")).stdout.split("Left behind");
  const places = [join(runner, ".."), `${home}/.local/state/stop-gates`, `${home}/.cache/stop-gates`, file];
  assert.deepEqual(places.filter((place) => !left.includes(place)), []);
});
