/** The entries, and the plugin's, in real shells. PowerShell is version 7 on Linux, with Windows faked for Node. */
import assert from "node:assert/strict";
import { chmodSync, mkdirSync, renameSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { AS_WINDOWS, copySet, exec, newFolder, type Options, payload, run, write } from "../support/process.ts";
import { ROOT } from "../support/project.ts";
import { examples, follow } from "../support/readme.ts";
import { LINK } from "../support/samples.ts";
import { AWKWARD, commandIn, HOSTS, newHome, read, readJson } from "../support/user.ts";

const PWSH = process.env.PWSH!;
const NO_RUNTIME = newFolder();
symlinkSync("/usr/bin/dirname", join(NO_RUNTIME, "dirname")); // for the script that starts PowerShell
const CODE_PAGE = "[Console]::OutputEncoding = [Text.Encoding]::GetEncoding(932); ";
const SHELLS: Record<string, (command: string) => string[]> = {
  sh: (command) => ["/bin/sh", "-c", command],
  bash: (command) => ["/bin/bash", "-c", command],
  zsh: (command) => ["/bin/zsh", "-c", command],
  fish: (command) => ["/usr/bin/env", "LANG=C.UTF-8", "/usr/bin/fish", "-c", command], // else it garbles variables
  PowerShell: (command) => [PWSH, "-NoProfile", "-Command", CODE_PAGE + command],
};

/** What a command answers in each shell: "block", "error" if it complains without exiting 2, or else all that it said. */
async function answersOf(command: string, options: Options) {
  const answers = [];
  for (const inShell of Object.values(SHELLS)) {
    const { code, stdout, stderr } = await exec(inShell(command), {
      ...options,
      home: newHome(),
      input: payload(LINK),
    });
    const { decision } = JSON.parse(/^\{.*\}\s*$/.test(stdout) && code === 0 ? stdout : "{}");
    answers.push(decision ?? (stderr && !stdout && code !== 2 ? "error" : `${code} ${stdout}${stderr}`));
  }
  return answers;
}

const inEach = (answer: string) => Object.keys(SHELLS).map(() => answer);

/** It blocks, and without its runtime or its file the shell or Node says so. */
async function tryOut(command: string, runner: string, options: Options) {
  assert.deepEqual(await answersOf(command, options), inEach("block"));
  assert.deepEqual(
    await answersOf(command, { ...options, env: { ...options.env, PATH: NO_RUNTIME } }),
    inEach("error"),
  );
  renameSync(runner, `${runner}.moved`);
  assert.deepEqual(await answersOf(command, options), inEach("error"));
}

/** An environment in which Node is on Windows, and `powershell` is there for doctor. */
function onWindows(home: string) {
  chmodSync(write(join(home, "bin/powershell"), `#!/bin/sh\nexec '${PWSH}' "$@"`), 0o755);
  return {
    NODE_OPTIONS: AS_WINDOWS,
    USERPROFILE: home,
    PATH: `${home}/bin:${dirname(process.execPath)}:/usr/bin:/bin`,
  };
}

const WITH_SHELL = Object.entries(HOSTS).filter(([host]) => host !== "pi");

for (const [host, { user, project, stop }] of WITH_SHELL) {
  test(`${host}: a project's entry, made on Windows, works in every shell from where its host runs it`, async () => {
    const [home, root] = [newHome(), join(newFolder(), "私の project [1]")];
    const runner = copySet(join(root, "私の gates"));
    await exec(["git", "init", "-q"], { cwd: root });
    const made = await run(runner, ["install", "--project", "--host", host], { home, cwd: root, env: onWindows(home) });
    assert.match(made.stdout, /^OK/m, made.stderr);
    const cwd = ["claude", "codex", "droid"].includes(host) ? dirname(runner) : root;
    await tryOut(commandIn(join(root, project), stop), runner, { cwd, env: { CLAUDE_PROJECT_DIR: root } });
  });

  test(`${host}: a user's entry, made on Windows, is proved in PowerShell and works in the other shells`, async () => {
    const home = newHome();
    const runner = copySet(join(home, host === "qwen" ? "私のgates" : "私の gates")); // a space would need cmd.exe
    const made = await run(runner, ["install", "--host", host], { home, env: onWindows(home) });
    assert.match(made.stdout, /^OK/m, made.stderr);
    assert.deepEqual(await answersOf(commandIn(join(home, user), stop), {}), inEach("block"));
  });
}

test("a user's entry, made elsewhere, works in every shell but PowerShell, whatever is in its path", async () => {
  const home = newHome();
  await run(copySet(join(home, AWKWARD)), ["install"], { home });
  const answers = await answersOf(commandIn(join(home, HOSTS.claude.user)), {});
  assert.deepEqual(answers.slice(0, -1), inEach("block").slice(0, -1));
});

test("the plugin's command works in every shell, once its host has filled in the root", async () => {
  const runner = copySet(join(newFolder(), "私の plugin"));
  const { hooks } = readJson(join(ROOT, ".claude-plugin/hooks.json"));
  await tryOut(hooks.Stop[0].hooks[0].command.replaceAll("${CLAUDE_PLUGIN_ROOT}", dirname(runner)), runner, {});
});

test("the README's PowerShell lines install, and keep an edited runner in an update", async () => {
  const home = join(newFolder(), "山田 太郎");
  mkdirSync(join(home, "bin"), { recursive: true });
  symlinkSync("/usr/bin/curl", join(home, "bin/curl.exe"));
  const script = `$REPO = $env:REPO\n${examples("powershell")[0]}`;
  const runner = join(home, ".claude/hooks/stop-gates/run-gates.ts");
  assert.match((await follow(script, home, home, [PWSH, "-NoProfile", "-Command"])).stdout, /^Trying.*\nOK/m);
  write(runner, `${read(runner)}// mine`);
  assert.match((await follow(script, home, home, [PWSH, "-NoProfile", "-Command"])).stdout, /^OK/m);
  assert.match(read(runner), /mine$/);
});
