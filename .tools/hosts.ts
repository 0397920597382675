/** Where each host looks for hooks, and what it needs of an entry. */
import type { Hook, Program, Setup } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";
import { PI_EXTENSION } from "./pi.ts";

const { IS_DENO, SECOND } = internals.constants;
const { fail } = internals.errors;
const { fs, path, homePath, foldersUpFrom } = internals.files;
const { quotePath, runtimeFor, pathOfScript, personalCommand, claudeProjectCommand } = internals.commandLines;
const { labelOf, withCommand, variablesIn, HOOK_SECONDS } = internals.entries;
const { CLAUDE_OFF_SWITCH } = internals.policies;

/** A file in which a host looks for hooks. */
export interface Place {
  /** In `Host`, a path from the settings folder. */
  file: string;
  /** The events are at the top level, and not under "hooks". */
  isBare?: true;
  /** The host ignores it whenever its first file is there, even an empty one. */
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
  /** The command that is committed with a project. */
  projectCommand(script: string): string;
  /** If it loads a project's hooks when it starts in a subfolder, where it then runs them. */
  fromSubfolder?: "runs there" | "runs in the root";
  /** The member of an entry that it shows in place of the command. */
  labelKey: "statusMessage" | "name";
  /** Where it keeps our plugin, from its settings folder, and what in its settings says whether that is on. */
  plugin?: { folder: string; switch?: RegExp };
  /** What a new hook has besides its command: a time-out in the host's own unit. */
  defaults: Hook;
  /** Its hooks are listed directly, not in groups. */
  isFlat?: true;
  /** Members that the file must have besides. */
  required?: Record<string, unknown>;
  allowsComments?: true;
  /** The file is a program around the JSON. */
  wrapper?: { before: string; after: string };
  /** On Windows it hands a command to cmd.exe in a way that breaks every double quote. */
  breaksQuotes?: true;
  /** It takes most exit codes for a block, and would loop on them. */
  needsExit0?: true;
  /** It fills in "$NAME" itself as it loads its settings, even inside single quotes. */
  expandsVariables?: true;
  /** It skips a hook that has moved, until the user trusts it again. */
  trustsByPosition?: true;
  /** Other files that may hold variables or the switch that turns hooks off, from each settings folder. */
  otherFiles?: string[];
  /** Matches the setting that turns hooks off, and captures its name. */
  offSwitch?: RegExp;
  /** What `install` cannot do for the user. */
  leftToYou?: string;
}

const STANDARD_EVENTS = { stop: "Stop", start: "SessionStart" };
const DISABLE_ALL_HOOKS = /"(disableAllHooks)"\s*:\s*true/;

const PLUGIN_SWITCH = /"stop-gates@[^"]*"\s*:\s*(true|false)/;

/** The folder of the repository that holds the working folder, or else the working folder. */
function repositoryRoot(): string {
  return foldersUpFrom(process.cwd()).find((folder) => fs.existsSync(path.join(folder, ".git"))) ?? process.cwd();
}

/** For a host that runs its hooks in the project's root. */
function commandFromRoot(script: string): string {
  return `${runtimeFor(script)} ${quotePath(pathOfScript(script, process.cwd()).replace(/^-/, "./-"))}`;
}

/** For a host that runs them where it was started. `--show-cdup` prints only "../", which no code page can garble. */
function commandByGit(script: string): string {
  return `${runtimeFor(script)} ${quotePath(pathOfScript(script, repositoryRoot()), "./$(git rev-parse --show-cdup)")}`;
}

/** The same for a host that uses cmd.exe, which has no $(…). So Node walks up to the folder that has .git. */
function commandByWalkingUp(script: string): string {
  if (IS_DENO) return commandByGit(script);
  const up = "up=d=>fs.existsSync(d+'/.git')?d:d==(d=path.dirname(d))?'.':up(d)";
  const file = quotePath(`./${pathOfScript(script, repositoryRoot())}`);
  return `${runtimeFor(script)} -e "${up};process.chdir(up(process.cwd()));require('module').runMain()" ${file}`;
}

export const HOSTS: Host[] = [
  {
    name: "claude",
    folders: { user: ".claude", project: ".claude" },
    movedBy: { variable: "CLAUDE_CONFIG_DIR", path: "" },
    places: [{ file: "settings.json" }],
    events: STANDARD_EVENTS,
    projectCommand: claudeProjectCommand,
    labelKey: "statusMessage",
    plugin: { folder: "plugins/cache/stop-gates/stop-gates", switch: PLUGIN_SWITCH },
    defaults: { timeout: HOOK_SECONDS },
    offSwitch: CLAUDE_OFF_SWITCH,
  },
  {
    name: "codex",
    folders: { user: ".codex", project: ".codex" },
    movedBy: { variable: "CODEX_HOME", path: "" },
    places: [{ file: "hooks.json" }],
    events: STANDARD_EVENTS,
    defaults: { timeout: HOOK_SECONDS },
    projectCommand: commandByGit,
    fromSubfolder: "runs there",
    labelKey: "statusMessage",
    plugin: {
      folder: "plugins/cache/stop-gates/stop-gates",
      switch: /"stop-gates@[^"]*"\]\s*enabled *= *(true|false)/,
    },
    trustsByPosition: true,
    otherFiles: ["config.toml"],
    offSwitch: /^ *(?:\[features\](?:.*\r?\n(?! *\[))+? *|features(?:\.| *= *\{.*\b))((?:codex_)?hooks *= *false)/m,
    leftToYou: "Trust the hooks with /hooks in Codex. Until then, Codex skips them silently.",
  },
  {
    name: "gemini",
    folders: { user: ".gemini", project: ".gemini" },
    movedBy: { variable: "GEMINI_CLI_HOME", path: ".gemini" },
    places: [{ file: "settings.json" }],
    events: { stop: "AfterAgent", start: "SessionStart" },
    projectCommand: commandFromRoot,
    labelKey: "name",
    defaults: { timeout: HOOK_SECONDS * SECOND },
    allowsComments: true,
    needsExit0: true,
    expandsVariables: true,
    offSwitch: /"(hooksConfig)"\s*:\s*\{[^{}]*"enabled"\s*:\s*false/,
    leftToYou: "Trust the folder when Gemini asks.",
  },
  {
    name: "copilot",
    folders: { user: ".copilot", project: ".github" },
    movedBy: { variable: "COPILOT_HOME", path: "" },
    places: [{ file: "hooks/stop-gates.json" }],
    events: { stop: "agentStop", start: "sessionStart" },
    projectCommand: commandFromRoot,
    fromSubfolder: "runs in the root",
    labelKey: "statusMessage",
    plugin: { folder: "installed-plugins/stop-gates/stop-gates", switch: PLUGIN_SWITCH },
    defaults: { timeoutSec: HOOK_SECONDS },
    isFlat: true,
    required: { version: 1 },
    otherFiles: ["config.json", "settings.json", "copilot/settings.json"],
    offSwitch: DISABLE_ALL_HOOKS,
    leftToYou: "Trust the folder when Copilot asks. Until then, it skips a project's hooks silently.",
  },
  {
    name: "qwen",
    folders: { user: ".qwen", project: ".qwen" },
    movedBy: { variable: "QWEN_HOME", path: "" },
    places: [{ file: "settings.json" }],
    events: STANDARD_EVENTS,
    projectCommand: commandFromRoot,
    labelKey: "name",
    plugin: { folder: "extensions/stop-gates" },
    defaults: { timeout: HOOK_SECONDS * SECOND },
    allowsComments: true,
    breaksQuotes: true,
    expandsVariables: true,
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
    projectCommand: commandByWalkingUp,
    fromSubfolder: "runs there",
    labelKey: "statusMessage",
    otherFiles: ["settings.local.json"],
    offSwitch: /"(hooksDisabled)"\s*:\s*true/,
  },
  {
    name: "pi",
    folders: { user: ".pi/agent", project: ".pi" },
    movedBy: { variable: "PI_CODING_AGENT_DIR", path: "" },
    places: [{ file: "extensions/stop-gates.js", isBare: true }],
    events: STANDARD_EVENTS,
    projectCommand: commandFromRoot,
    labelKey: "name",
    defaults: {},
    isFlat: true,
    wrapper: PI_EXTENSION,
    leftToYou: "Trust the project when pi asks. Until then, it skips a project's extensions.",
  },
];

/** What `install`, `uninstall` and `doctor` work on. */
export interface HostSetup extends Setup {
  host: Host;
}

export function setupOf(program: Program, name = "claude", isProject = false): HostSetup {
  const host = HOSTS.find((each) => each.name === name.toLowerCase()) ??
    fail(`--host takes ${HOSTS.map((each) => each.name).join(", ")}, not "${name}"`);
  return { ...program, isProject, host };
}

/** The host's settings folder in a project, or else the user's. */
export function folderOf({ folders, movedBy }: Host, project?: string): string {
  if (project) return path.join(project, folders.project);
  const moved = process.env[movedBy.variable];
  return moved ? homePath(moved, movedBy.path) : homePath(folders.user);
}

function withVariables(hook: Hook, variables: object): Hook {
  const env = { ...hook.env as object, ...variables };
  return Object.keys(env).length ? { ...hook, env } : hook;
}

/** pi's extension starts the runtime itself, with no shell. */
function hookWithoutShell(old: Hook, { script, isProject }: HostSetup): Hook {
  const [runtime = "", ...flags] = runtimeFor(script).split(" ");
  const file = isProject ? `\${PI_PROJECT_DIR}/${pathOfScript(script, process.cwd())}` : script;
  const hook = { ...withCommand(old, ""), command: isProject ? runtime : process.execPath, args: [...flags, file] };
  return withVariables(hook, variablesIn(old));
}

/** A personal entry with no quotes in its command: a path that needs them goes into a variable. */
function hookWithoutQuotes(old: Hook, { script }: HostSetup): Hook {
  const file = pathOfScript(script);
  const isPlain = quotePath(file) === file;
  const hook = withCommand({ ...old, command: "" }, `${runtimeFor(script)} ${isPlain ? file : "%STOP_GATES%"}`);
  const cache = { NODE_COMPILE_CACHE: homePath(".cache/stop-gates") };
  return withVariables(hook, { ...variablesIn(old), ...cache, ...!isPlain && { STOP_GATES: `"${file}"` } });
}

function hookFor(old: Hook, setup: HostSetup): Hook {
  const { host, script, isProject } = setup;
  const isWindows = process.platform === "win32";
  if (host.wrapper) return hookWithoutShell(old, setup);
  if (host.breaksQuotes && isWindows && !isProject) return hookWithoutQuotes(old, setup);
  const plain = isProject ? host.projectCommand(script) : personalCommand(script);
  const hideVariables = (quoted: string) => quoted.replaceAll("$", () => "$''");
  const hook = withCommand(old, host.expandsVariables && !isWindows ? plain.replace(/'[^']*'/g, hideVariables) : plain);
  return host.needsExit0 ? { ...hook, command: `${hook.command!.replace(/; exit 0$/, "")}; exit 0` } : hook;
}

/** The entry to register, with what the user added to the `old` one. */
export function entryFor(setup: HostSetup, old: Hook = {}): Hook {
  const { labelKey, defaults, isFlat } = setup.host;
  const hook = hookFor({ [labelKey]: labelOf(setup), ...defaults, ...old }, setup);
  return isFlat ? hook : { hooks: [hook] };
}
