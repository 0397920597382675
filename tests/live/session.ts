/** Sets a real CLI up in a temporary HOME, with the scripted model and the settings that `install` writes. */
import { spawn } from "node:child_process";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { copySet, exec, newFolder, type Options, run, write } from "../support/process.ts";
import { HOSTS } from "./hosts.ts";
import { type Move, startModel, type Subagent } from "./model.ts";

export function requireIsolation(): void {
  if (Object.keys(networkInterfaces()).join() !== "lo") throw new Error("not isolated: use npm run test:live");
}

export async function waitFor(what: string, isSo: () => unknown, seconds = 30): Promise<void> {
  for (let tries = seconds * 5; !await isSo(); tries--) {
    if (!tries) throw new Error(`never saw ${what}`);
    await sleep(200);
  }
}

/** Records each hook's hash, as "trust" in Codex's /hooks does. */
export async function trustInCodex(cli: string, { home, cwd, env }: Options): Promise<void> {
  const child = spawn(cli, ["app-server"], { cwd, env: { ...env, HOME: home, PATH: process.env.PATH } });
  const send = (message: object) => child.stdin.write(`${JSON.stringify(message)}\n`);
  send({ id: 1, method: "initialize", params: { clientInfo: { name: "test", version: "0" } } });
  for await (const line of createInterface(child.stdout)) {
    const { id, result } = JSON.parse(line);
    if (id === 1) send({ method: "initialized" }), send({ id: 2, method: "hooks/list", params: { cwds: [cwd] } });
    if (id === 3) child.stdin.end();
    if (id !== 2) continue;
    const hooks: Record<string, string>[] = result.data[0].hooks;
    const value = Object.fromEntries(hooks.map(({ key, currentHash }) => [key, { trusted_hash: currentHash }]));
    const edits = [{ keyPath: "hooks.state", value, mergeStrategy: "upsert" }];
    send({ id: 3, method: "config/batchWrite", params: { edits } });
  }
}

interface Scene {
  /** Where the gates are installed: by default for the user. */
  scope?: "user" | "project" | "none";
  prompt?: string;
  /** The CLI's arguments, before the usual ones. */
  args?: string[];
  env?: Record<string, string>;
  subagent?: Subagent;
}

/** The paths hold a space and a `$` on purpose. */
export async function startSession(host: string, script: Move[], { scope = "user", env, subagent }: Scene = {}) {
  requireIsolation();
  const home = newFolder();
  const model = await startModel(script, subagent);
  const cli = join(process.env.CLIS!, HOSTS[host]!.program ?? `.bin/${host}`);
  const cwd = join(home, "my project");
  const options = {
    home,
    cwd,
    env: { ...HOSTS[host]!.env(model.url), TMPDIR: newFolder(), LANG: "C.UTF-8", SHELL: "/bin/bash", ...env },
  };
  write(join(cwd, "adds.test.mjs"), 'import test from "node:test";\ntest("adds", () => { throw Error("no"); });\n');
  for (const [name, content] of Object.entries(HOSTS[host]!.files(model.url, cwd))) write(join(home, name), content);
  await exec(["git", "init", "-q"], options);

  const folder = join(scope === "user" ? home : cwd, "the $HOME gates");
  const runner = join(folder, "run-gates.ts");
  if (scope !== "none") {
    copySet(folder);
    const installed = await run(runner, ["install", "--host", host, ...scope === "user" ? [] : ["--project"]], options);
    if (installed.code !== 0) throw new Error(installed.stderr);
    if (host === "codex") await trustInCodex(cli, options);
  }
  /** The distinct counts, such as "1/2", that the model has been sent back with. */
  const blocks = () => [...new Set(model.heard.join().match(/(?<=Block |差し戻し )\d\/\d/g))];
  return { ...model, cli, runner, options, blocks };
}

/** One headless prompt, to its end. */
export async function headless(host: string, script: Move[], scene: Scene = {}) {
  const { prompt = "Do the task.", args = [] } = scene;
  const session = await startSession(host, script, scene);
  const command = [session.cli, ...args, ...HOSTS[host]!.args, prompt];
  const output = await exec(command, session.options).finally(session.close);
  return { ...session, ...output };
}
