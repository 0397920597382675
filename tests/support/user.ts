/** A person who has copied the gates and installs them, in a temporary HOME. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { copySet, exec, newFolder, type Options, payload, run, write } from "./process.ts";
import { LINK } from "./samples.ts";

export const AWKWARD = "my $HOME's `gates` 日本語";

/** Where each host's documents say that it looks for hooks, and what it calls the two events. */
export const HOSTS = {
  claude: { user: ".claude/settings.json", project: ".claude/settings.json", stop: "Stop", start: "SessionStart" },
  codex: { user: ".codex/hooks.json", project: ".codex/hooks.json", stop: "Stop", start: "SessionStart" },
  gemini: {
    user: ".gemini/settings.json",
    project: ".gemini/settings.json",
    stop: "AfterAgent",
    start: "SessionStart",
  },
  copilot: {
    user: ".copilot/hooks/stop-gates.json",
    project: ".github/hooks/stop-gates.json",
    stop: "agentStop",
    start: "sessionStart",
  },
  qwen: { user: ".qwen/settings.json", project: ".qwen/settings.json", stop: "Stop", start: "SessionStart" },
  droid: { user: ".factory/hooks.json", project: ".factory/hooks.json", stop: "Stop", start: "SessionStart" },
  pi: {
    user: ".pi/agent/extensions/stop-gates.js",
    project: ".pi/extensions/stop-gates.js",
    stop: "Stop",
    start: "SessionStart",
  },
};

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

export function commandIn(file: string, event = "Stop"): string {
  return hooksIn(file, event)[0].command;
}

/** What a registered command answers to a reply that must be blocked. */
export async function answerOf(command: string, options: Options) {
  const { stdout } = await exec(["/bin/sh", "-c", command], { input: payload(LINK), ...options });
  return JSON.parse(stdout || "{}");
}

/** A HOME with the set in it and, if given, a host's settings. */
export function newUser(settings?: string | object, host: keyof typeof HOSTS = "claude") {
  const home = newFolder();
  const runner = copySet(join(home, AWKWARD));
  const file = join(home, HOSTS[host].user);
  if (settings !== undefined) write(file, settings);
  return { home, runner, file, cli: (...args: string[]) => run(runner, [...args, "--host", host], { home }) };
}
