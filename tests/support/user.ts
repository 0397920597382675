/** A person who has copied the gates and installs them, in a temporary HOME. */
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { COMPILE_CACHE, copySet, exec, newFolder, type Options, payload, run, write } from "./process.ts";
import { LINK } from "./samples.ts";

export const AWKWARD = "my $HOME's `gates` 日本語";

function placesOf(user: string, project = user, stop = "Stop", start = "SessionStart") {
  return { user, project, stop, start };
}

/** Where each host's documents say that it looks for hooks, and what it calls the two events. */
export const HOSTS = {
  claude: placesOf(".claude/settings.json"),
  codex: placesOf(".codex/hooks.json"),
  gemini: placesOf(".gemini/settings.json", ".gemini/settings.json", "AfterAgent"),
  copilot: placesOf(".copilot/hooks/stop-gates.json", ".github/hooks/stop-gates.json", "agentStop", "sessionStart"),
  qwen: placesOf(".qwen/settings.json"),
  droid: placesOf(".factory/hooks.json"),
  pi: placesOf(".pi/agent/extensions/stop-gates.js", ".pi/extensions/stop-gates.js"),
};
export type HostName = keyof typeof HOSTS;

/** The copy of the set that users share, so that it is compiled once. No test may change it. */
export const SHARED_RUNNER = copySet(join(newFolder(), AWKWARD));

/** A HOME whose installed hooks use the shared compile cache. */
export function newHome(): string {
  const home = newFolder();
  symlinkSync(dirname(COMPILE_CACHE), join(home, ".cache"));
  return home;
}

/** Makes the set seem to lie in this folder, and gives the runner's path there. */
export function linkSet(folder: string, runner = SHARED_RUNNER): string {
  mkdirSync(dirname(folder), { recursive: true });
  symlinkSync(dirname(runner), folder);
  return join(folder, "run-gates.ts");
}

export function read(file: string): string {
  return readFileSync(file, "utf8");
}

/** A settings file, or the JSON in pi's extension. */
export function readJson(file: string) {
  return JSON.parse(/^const HOOKS = ([^]*)^\/\/ end of HOOKS/m.exec(read(file))?.[1] ?? read(file).trim());
}

export function hooksIn(file: string, event = "Stop") {
  const json = readJson(file);
  return ((json.hooks ?? json)[event] ?? []).flatMap((entry: { hooks?: unknown }) => entry.hooks ?? entry);
}

/** An event's first command. pi's arguments are joined to it, for a shell. */
export function commandIn(file: string, event = "Stop"): string {
  const [{ command, args = [] }] = hooksIn(file, event);
  const quoted = (arg: string) =>
    `'${arg.replaceAll("'", "'\\''").replace("${PI_PROJECT_DIR}", () => `'"$PI_PROJECT_DIR"'`)}'`;
  return [command, ...args.map(quoted)].join(" ");
}

/** What a registered command answers to a reply that must be blocked. */
export async function answerOf(command: string, options: Options) {
  const { stdout } = await exec(["/bin/sh", "-c", command], { input: payload(LINK), home: newHome(), ...options });
  return JSON.parse(stdout || "{}");
}

/** A HOME with, if given, a host's settings. A test that changes the gates' files gives a `runner` of its own. */
export function newUser(settings?: string | object, host: HostName = "claude", runner = SHARED_RUNNER) {
  const home = newHome();
  const file = join(home, HOSTS[host].user);
  if (settings !== undefined) write(file, settings);
  return { home, runner, file, cli: (...args: string[]) => run(runner, [...args, "--host", host], { home }) };
}
