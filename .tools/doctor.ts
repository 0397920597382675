/** The full `doctor`: finds every registration that applies in the working folder, on any host, and tries each. */
import type { Hook, HookSettings, Program, Trial } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";
import { folderOf, type Host, HOSTS, type HostSetup, setupOf } from "./hosts.ts";
import { hooksFor, readHooksFiles, sourcesOf, withoutOurs } from "./install.ts";

const { VERSION } = internals.constants;
const { fail, causeOf, isBug, ifPossible } = internals.errors;
const { fs, path, foldersUpFrom, readLeniently } = internals.files;
const { parseJson } = internals.json;
const { OUR_GATES } = internals.settings;
const { stateFolder } = internals.state;
const { findOurHook, OUR_HOOK_LABEL } = internals.entries;
const { hooksIn } = internals.install;
const { claudeSettingsFiles, checkOffSwitch, checkPermissionHooks, CLAUDE_PLUGINS_ONLY } = internals.policies;
const { environmentOf, proveHook, isPartOf, describeNotLoaded, describeNotTried } = internals.doctor;

// Finding the registrations

/** One place where the gates are registered with one host. */
interface Registration {
  kind: "personal" | "project" | "plugin";
  /** The file that holds the hook. */
  file: string;
  hook: Hook;
  /** How many hooks in that file are gates of ours, and whether one also runs at the start of a session. */
  copies: number;
  givesRules: boolean;
  /** The folder of the project that it belongs to, if it does. */
  root?: string | undefined;
}

function countOurs(hooks: Hook[]): number {
  return hooks.filter((hook) => OUR_HOOK_LABEL.test(JSON.stringify(hook))).length;
}

/** The user's own hooks that the host would run if our entries were not there, as 1.1.0 wrote them for Droid. */
function checkNothingIsHidden(setup: HostSetup, root?: string): void {
  const files = readHooksFiles(setup, root);
  const theirs = [...sourcesOf(withoutOurs(files, setup))];
  const hidden = theirs.filter(([event, { file }]) => sourcesOf(files).get(event)?.file !== file);
  const list = hidden.map(([event, { file }]) => `${event} in ${file}`).join(", ");
  if (list) fail(`${files[0]!.file} hides your own hooks: ${list}. Run install or uninstall to bring them back`);
}

/** The entry in a project's settings, or else in the user's. */
function findEntry(program: Program, host: Host, root?: string): Registration | undefined {
  const setup = { ...program, host, isProject: Boolean(root) };
  const texts = host.places.map(({ file }) => readLeniently(path.join(folderOf(host, root), file)));
  // A broken file of a host that has no gates is not our concern.
  if (!texts.some((text) => OUR_HOOK_LABEL.test(text) || text.includes(path.basename(program.script)))) {
    return undefined;
  }
  const files = readHooksFiles(setup, root);
  checkNothingIsHidden(setup, root);
  const hooks = hooksFor(host.events.stop, files);
  const hook = findOurHook(hooks, setup);
  const givesRules = Boolean(findOurHook(hooksFor(host.events.start, files), setup));
  const file = sourcesOf(files).get(host.events.stop)?.file ?? "";
  return hook && { kind: root ? "project" : "personal", file, hook, copies: countOurs(hooks), givesRules, root };
}

/** The host's settings files, the user's and then those of the project in `root`. */
function settingsFilesOf(host: Host, root: string): string[] {
  if (host.name === "claude" && root === process.cwd()) return claudeSettingsFiles();
  const names = [...host.places.map(({ file }) => file), ...host.otherFiles ?? []];
  return [folderOf(host), folderOf(host, root)].flatMap((folder) => names.map((name) => path.join(folder, name)));
}

/** The plugin, if it is on for a session that starts in `root`. Some hosts name its folder after its version. */
function findPlugin({ script }: Program, host: Host, root: string): Registration | undefined {
  const { folder, switch: pluginSwitch } = host.plugin ?? {};
  if (!folder) return undefined;
  const home = path.join(folderOf(host), folder);
  const states = settingsFilesOf(host, root).map((file) => pluginSwitch?.exec(readLeniently(file))?.[1]);
  if (pluginSwitch ? states.findLast(Boolean) !== "true" : !fs.existsSync(home)) return undefined;
  const versions = ifPossible((): string[] => fs.readdirSync(home)) ?? [];
  const newestFirst = versions.sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
  const candidates = [home, ...newestFirst.map((name) => path.join(home, name)), path.dirname(script)];
  const file = candidates.map((each): string => path.join(each, ".claude-plugin/hooks.json")).find(fs.existsSync);
  if (!file) return undefined;
  const [written] = hooksIn(parseJson<HookSettings>(readLeniently(file)) ?? {}, "Stop");
  const env = { CLAUDE_PLUGIN_ROOT: path.join(file, "../..") };
  return { kind: "plugin", file, hook: { ...written, env }, copies: 1, givesRules: true, root };
}

/** The first that `find` gives for the working folder or one above it. The home folder is no project. */
function nearest(host: Host, find: (root: string) => Registration | undefined): Registration[] {
  for (const root of foldersUpFrom(process.cwd())) {
    const found = folderOf(host, root) === folderOf(host) && root !== process.cwd() ? undefined : find(root);
    if (found) return [found];
  }
  return [];
}

/** With `isProject` undefined, all three kinds. */
function findRegistrations(program: Program, host: Host, isProject?: boolean): Registration[] {
  const found = [
    ...isProject ? [] : [findEntry(program, host) ?? []].flat(),
    ...isProject === false ? [] : nearest(host, (root) => findEntry(program, host, root)),
    ...isProject === undefined ? nearest(host, (root) => findPlugin(program, host, root)) : [],
  ];
  return found.filter(({ file }, index) => found.findIndex((other) => other.file === file) === index);
}

function isLoadedHere({ root }: Registration, host: Host): boolean {
  return !root || root === process.cwd() || Boolean(host.fromSubfolder);
}

// Trying one

/** What a broken hook prints, and what that means. */
const CAUSES: [sign: RegExp, cause: string][] = [
  [/Cannot find module|Module not found/, "A file was moved or deleted. Run install again"],
  [/bad option|UNKNOWN_FILE_EXTENSION/, "The runtime is too old. The gates need Node 22.6 or later, or Deno"],
  [/not found|not recognized|No such file|ENOENT\)/, "The runtime is missing. Run install again"],
  [/'export'|outside a module|ES module/, 'A .ts file is under a CommonJS package.json. Use .mts or "type": "module"'],
  [/it printed nothing/, "The file is empty"],
];

/** A turn with a passing run, which its reply cites. The hook finds both only in the transcript. */
const GOOD_REPLY = "The tests pass. Shall I go on?\nEvidence: `npm test` printed 3 passed";
const GOOD_TURN = [
  { type: "user", message: { content: `Run the tests at ${Date.now()}.` } },
  {
    type: "assistant",
    message: { content: [{ type: "tool_use", id: "1", name: "Bash", input: { command: "npm test" } }] },
  },
  { type: "user", message: { content: [{ type: "tool_result", tool_use_id: "1", content: "3 passed" }] } },
  { type: "assistant", message: { content: GOOD_REPLY } },
];

/** The hook as its host would run it from the working folder. */
function trialOf({ hook, kind, root = process.cwd() }: Registration, host: Host): Trial {
  const own = (hook.env ?? {}) as Record<string, string>;
  const env = { ...environmentOf(settingsFilesOf(host, root), hook), [`${host.name.toUpperCase()}_PROJECT_DIR`]: root };
  const cwd = host.fromSubfolder === "runs there" ? process.cwd() : root;
  const written = String(hook.command);
  // pi's extension falls back on PATH, and cmd.exe fills in %STOP_GATES%.
  const isRuntimeGone = host.wrapper && hook.args && !fs.existsSync(written);
  const command = isRuntimeGone ? path.basename(written) : written.replace("%STOP_GATES%", () => own.STOP_GATES ?? "");
  if (kind !== "plugin") return { hook: { ...hook, command }, cwd, env };
  const inThisShell = process.platform === "win32" ? command.replace("${", "${env:") : command;
  return { hook: { command: inThisShell }, cwd, env: { ...env, ...own } };
}

function checkHostRunsHooks({ kind, file, root = process.cwd() }: Registration, host: Host): void {
  if (host.offSwitch) checkOffSwitch(settingsFilesOf(host, root), host.offSwitch);
  if (host.name !== "claude" || kind === "plugin") return;
  checkOffSwitch(claudeSettingsFiles(), CLAUDE_PLUGINS_ONLY);
  checkPermissionHooks(file);
}

async function tryRegistration(registration: Registration, host: Host, { gates }: Program): Promise<void> {
  console.log(`Trying the ${registration.kind} hook for ${host.name}, in ${registration.file}`);
  checkHostRunsHooks(registration, host);
  const folder = stateFolder(process.env);
  const good = { transcript_path: path.join(folder, `doctor-${process.pid}.jsonl`), prompt_id: undefined };
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  try {
    fs.writeFileSync(good.transcript_path, GOOD_TURN.map((row) => `${JSON.stringify(row)}\n`).join(""));
    await proveHook(gates, trialOf(registration, host), good);
  } catch (error) {
    const [, cause] = CAUSES.find(([sign]) => sign.test(causeOf(error))) ?? [];
    if (isBug(error) || !cause) throw error;
    fail(`${causeOf(error)}\nThe likely cause: ${cause}`);
  } finally {
    fs.rmSync(good.transcript_path, { force: true });
  }
  if (!registration.givesRules) console.log("The agent does not get the rules at the start of a session. Run install.");
}

/** What the user should know even though the hooks work. */
function remarksOn(program: Program, host: Host): string[] {
  const remarks: string[] = [];
  const ours = program.gates.filter(({ name }) => OUR_GATES.includes(name));
  if (ours.some(({ version }) => version !== VERSION)) {
    const list = ours.map(({ name, version = "1.0.0" }) => `${name} ${version}`).join(", ");
    remarks.push(`Warning: the gates are of mixed versions (${list}). Download them again.`);
  }
  const loaded = (ifPossible(() => findRegistrations(program, host)) ?? []).filter((each) => isLoadedHere(each, host));
  if (loaded.reduce((sum, { copies }) => sum + copies, 0) > 1) {
    remarks.push(
      "The gates are registered twice or more. A stop counts as one block, but the agent may be told twice.",
    );
  }
  return host.leftToYou ? [...remarks, `Still to do: ${host.leftToYou}`] : remarks;
}

/** Without `hostName` it looks at every host, and with `isProject` undefined at every kind of registration. */
export async function doctor(program: Program, hostName?: string, isProject?: boolean): Promise<void> {
  const hosts = hostName ? [setupOf(program, hostName).host] : HOSTS;
  const found = hosts.map((host) => ({ host, registrations: findRegistrations(program, host, isProject) }));
  const inUse = found.filter(({ registrations }) => registrations.length);
  if (!inUse.length) fail(`The hook is not registered with ${hostName ?? "any host"} here. Run install`);
  const mayRun = ({ kind, root }: Registration) => kind !== "project" || isProject || isPartOf(root!, program);
  const isAnyTried = inUse.some(({ registrations }) => registrations.some(mayRun));
  const unproven: string[] = [];
  for (const { host, registrations } of inUse) {
    const loaded = registrations.filter((each) => isLoadedHere(each, host));
    const notLoaded = registrations.find((each) => !loaded.includes(each));
    const notTried = loaded.find((each) => !mayRun(each));
    for (const registration of loaded.filter(mayRun)) await tryRegistration(registration, host, program);
    if (notTried && isAnyTried) console.log(describeNotTried(notTried.file));
    else if (notTried) unproven.push(describeNotTried(notTried.file));
    if (!loaded.length) unproven.push(describeNotLoaded(host.name, notLoaded!.root!));
    else if (notLoaded) console.log(`${host.name} does not load the hooks of ${notLoaded.root} in this subfolder.`);
    for (const remark of loaded.length ? remarksOn(program, host) : []) console.log(remark);
  }
  if (unproven.length) fail(unproven.join("\n"));
}
