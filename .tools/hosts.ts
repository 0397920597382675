/** Where each host looks for hooks, and what it needs of an entry. */
import { type Gate, type Hook, internals, type Setup } from "../done-claim-gate.ts";
import { PI_EXTENSION } from "./pi.ts";

const { path, fail, homePath, quoted, literal, launchOf, CLAUDE_CODE, HOOK_SECONDS, SECOND } = internals;

/** A file in which a host looks for hooks. */
export interface Place {
  /** In `Host`, a path from the settings folder. */
  file: string;
  /** The events stand at its top, and not under "hooks". */
  isBare?: true;
  /** The host passes it over whenever its first file is there, even an empty one. */
  isSuperseded?: true;
}

/** All that differs from host to host. */
export interface Host {
  name: string;
  /** Its settings folder, under the home folder and in a project. */
  folders: { user: string; project: string };
  /** The variable that moves the user's folder, and the folder's path from there. */
  movedBy: { variable: string; path: string };
  /** An event's hooks are read only from the first of these that has the event. */
  places: [Place, ...Place[]];
  events: { stop: string; start: string };
  /** The variable that names the project's root. Without one, the entry looks for it at and above its own folder. */
  rootVariable?: string;
  /** What a new hook has besides its command: a time-out in the host's own unit. */
  defaults: Hook;
  /** Its hooks stand in no group. */
  isFlat?: true;
  /** Members that the file must have besides. */
  required?: Record<string, unknown>;
  allowsComments?: true;
  /** The file is a program around the JSON. */
  wrapper?: { before: string; after: string };
  /** On Windows it may hand a command to cmd.exe. */
  mayUseCmd?: true;
  /** It takes most exit codes for a block, and would loop on them. */
  needsExit0?: true;
  /** It fills in "${NAME:-default}" itself, as it loads its settings. */
  expandsDefaults?: true;
  /** It skips a hook that has moved, until the person trusts it again. */
  trustsByPosition?: true;
  /** Other files that may hold variables or the switch that turns hooks off, from each settings folder. */
  otherFiles?: string[];
  /** Its group is the switch's name. */
  offSwitch?: RegExp;
  /** What `install` cannot do for the person. */
  leftToYou?: string;
}

const STANDARD_EVENTS = { stop: "Stop", start: "SessionStart" };
const DISABLE_ALL_HOOKS = /"(disableAllHooks)"\s*:\s*true/;

export const HOSTS: Host[] = [
  {
    name: "claude",
    folders: { user: ".claude", project: ".claude" },
    movedBy: { variable: "CLAUDE_CONFIG_DIR", path: "" },
    places: [{ file: "settings.json" }],
    events: STANDARD_EVENTS,
    rootVariable: CLAUDE_CODE.root.variable,
    defaults: { timeout: HOOK_SECONDS },
    otherFiles: [
      "settings.local.json",
      "remote-settings.json",
      ...CLAUDE_CODE.managed.map((folder) => `${folder}/managed-settings.json`),
    ],
    offSwitch: CLAUDE_CODE.offSwitch,
  },
  {
    name: "codex",
    folders: { user: ".codex", project: ".codex" },
    movedBy: { variable: "CODEX_HOME", path: "" },
    places: [{ file: "hooks.json" }],
    events: STANDARD_EVENTS,
    defaults: { timeout: HOOK_SECONDS },
    mayUseCmd: true,
    trustsByPosition: true,
    otherFiles: ["config.toml"],
    offSwitch: /^ *(?:\[features\](?:.*\r?\n(?! *\[))+? *|features(?:\.| *= *\{.*\b))((?:codex_)?hooks *= *false)/m,
    leftToYou: "trust the hooks with /hooks in Codex. Until then Codex skips them without a word.",
  },
  {
    name: "gemini",
    folders: { user: ".gemini", project: ".gemini" },
    movedBy: { variable: "GEMINI_CLI_HOME", path: ".gemini" },
    places: [{ file: "settings.json" }],
    events: { stop: "AfterAgent", start: "SessionStart" },
    rootVariable: "GEMINI_PROJECT_DIR",
    defaults: { timeout: HOOK_SECONDS * SECOND },
    allowsComments: true,
    needsExit0: true,
    expandsDefaults: true,
    offSwitch: /"(hooksConfig)"\s*:\s*\{[^{}]*"enabled"\s*:\s*false/,
    leftToYou: "trust the folder when Gemini asks.",
  },
  {
    name: "copilot",
    folders: { user: ".copilot", project: ".github" },
    movedBy: { variable: "COPILOT_HOME", path: "" },
    places: [{ file: "hooks/stop-gates.json" }],
    events: { stop: "agentStop", start: "sessionStart" },
    rootVariable: "COPILOT_PROJECT_DIR",
    defaults: { timeoutSec: HOOK_SECONDS },
    isFlat: true,
    required: { version: 1 },
    otherFiles: ["config.json", "settings.json", "copilot/settings.json"],
    offSwitch: DISABLE_ALL_HOOKS,
    leftToYou: "trust the folder when Copilot asks. Until then it skips a project's hooks without a word.",
  },
  {
    name: "qwen",
    folders: { user: ".qwen", project: ".qwen" },
    movedBy: { variable: "QWEN_HOME", path: "" },
    places: [{ file: "settings.json" }],
    events: STANDARD_EVENTS,
    rootVariable: "QWEN_PROJECT_DIR",
    defaults: { timeout: HOOK_SECONDS * SECOND },
    allowsComments: true,
    mayUseCmd: true,
    offSwitch: DISABLE_ALL_HOOKS,
  },
  {
    name: "droid",
    folders: { user: ".factory", project: ".factory" },
    movedBy: { variable: "FACTORY_HOME_OVERRIDE", path: ".factory" },
    places: [
      { file: "hooks.json", isBare: true },
      { file: "hooks/hooks.json", isBare: true, isSuperseded: true },
      { file: "settings.json" },
    ],
    events: STANDARD_EVENTS,
    defaults: { timeout: HOOK_SECONDS },
    allowsComments: true,
    mayUseCmd: true,
    otherFiles: ["settings.local.json"],
    offSwitch: /"(hooksDisabled)"\s*:\s*true/,
  },
  {
    name: "pi",
    folders: { user: ".pi/agent", project: ".pi" },
    movedBy: { variable: "PI_CODING_AGENT_DIR", path: "" },
    places: [{ file: "extensions/stop-gates.js", isBare: true }],
    events: STANDARD_EVENTS,
    rootVariable: "PI_PROJECT_DIR",
    defaults: {},
    isFlat: true,
    wrapper: PI_EXTENSION,
    leftToYou: "trust the project when pi asks. Until then it skips a project's extensions.",
  },
];

/** What `install`, `uninstall` and `doctor` work on. */
export interface HostSetup extends Setup {
  host: Host & Setup["host"];
}

/** The nearest folder that holds the script or a repository. Asking git would garble it under code page 932. */
function searchFor(file: string): Setup["host"]["root"] {
  const isThere = `(Test-Path -LiteralPath (${literal(file)}), .git) -contains $true`;
  return {
    posix: `$(until [ -f ${quoted(file)} -o -e .git -o . -ef .. ]; do cd -P ..; done; pwd)`,
    powershell: `$(while ((Split-Path $PWD) -and -not (${isThere})) { cd .. }; $PWD.Path)`,
  };
}

export function setupOf(gates: Gate[], script: string, name = "claude", isProject = false): HostSetup {
  const host = HOSTS.find((each) => each.name === name.toLowerCase()) ??
    fail(`--host takes ${HOSTS.map((each) => each.name).join(", ")}, not "${name}"`);
  const { rootVariable: variable } = host;
  const root = variable
    ? { variable, posix: `\${${variable}}`, powershell: `$env:${variable}` } // Gemini would paste a bare $NAME in quoted
    : searchFor(`./${path.relative(process.cwd(), script).replaceAll(path.sep, "/")}`);
  return { gates, script, isProject, host: { ...host, root } };
}

export function folderOf({ folders, movedBy }: Host, isProject: boolean): string {
  if (isProject) return path.resolve(folders.project);
  const moved = process.env[movedBy.variable];
  return moved ? homePath(moved, movedBy.path) : homePath(folders.user);
}

/**
 * The start of a command, for cmd.exe: to it, unlike sh and PowerShell, ' is no quote. Qwen would escape a " wrongly,
 * so there is none, and `cd` takes the spaces. A sign that cmd would act on becomes a wildcard.
 */
function forCmd(setup: Setup): string {
  const { start, file } = launchOf(setup);
  const safe = file.replace(/[^\p{L}\p{M}\p{N} :/._-]/gu, "?");
  const folder = path.posix.dirname(safe).replaceAll("/", "\\");
  return `echo ' >nul & cd /d ${folder} & ${start} ${path.posix.basename(safe)} & exit & rem ' `;
}

/** A hook as this host needs it. */
export function fitted(hook: Hook, setup: HostSetup): Hook {
  const { mayUseCmd, needsExit0, isFlat } = setup.host;
  const line = mayUseCmd ? hook.command!.replace(/^echo (?=`#)/, () => forCmd(setup)) : hook.command!;
  const command = needsExit0 ? `${line.replace(/; exit 0$/, "")}; exit 0` : line;
  return isFlat ? { ...hook, command } : { hooks: [{ ...hook, command }] };
}
