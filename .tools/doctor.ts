/** The full `doctor`: the host block's proof, with a stop that needs the record, a diagnosis and more remarks. */
import { type Hook, internals, type Settings } from "../done-claim-gate.ts";
import { folderOf, type HostSetup } from "./hosts.ts";
import { hooksFor, readHooksFiles, sourcesOf, withoutOurs } from "./install.ts";

const { fs, path, fail, causeOf, isBug, ifPossible, commandLineOf, stateFolder, ALARM, OUR_GATES, VERSION } = internals;

/** What a broken hook prints, and what that means. */
const CAUSES: [sign: RegExp, cause: string][] = [
  [/Cannot find module|Module not found/, "a file is missing: it was moved or deleted. Run install again"],
  [/bad option|UNKNOWN_FILE_EXTENSION/, "the runtime is too old: it takes Node 22.6 or later, or Deno"],
  [/not found|not recognized|No such file|ENOENT\)/, "the runtime is missing. Run install again"],
  [/'export'|outside a module|ES module/, 'a .ts file is under a CommonJS package.json. Use .mts or "type": "module"'],
  [/isEntry is not a function/, "url-account-gate.ts is empty or damaged. Copy it again"],
  [/it said nothing/, "Is the file empty?"],
];

/** A turn with a green run, which its reply cites. The hook finds both only in the transcript. */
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

/** The host's settings files, the user's and then the project's. */
function settingsFilesOf({ host }: HostSetup): string[] {
  const names = [...host.places.map(({ file }) => file), ...host.otherFiles ?? []];
  const inFolder = (isProject: boolean) => names.map((name): string => path.resolve(folderOf(host, isProject), name));
  return [...new Set([false, true].flatMap(inFolder))];
}

/** A hook as Gemini has it after loading its settings. It takes the first } for the end, whatever is nested. */
function withDefaultsExpanded(hook: Hook, env: Settings): Hook {
  const valueOf = (_: string, name: string, byDefault: string) => env[name] || byDefault;
  return { ...hook, command: commandLineOf(hook).replace(/\$\{(\w+):-([^}]*)\}/g, valueOf) };
}

/** The person's own hooks that the host would run but for our entries, as release 1.1.0 wrote them for Droid. */
function hiddenByOurs(setup: HostSetup): string[] {
  const files = readHooksFiles(setup);
  const theirs = [...sourcesOf(withoutOurs(files, setup))];
  const hidden = theirs.filter(([event, { file }]) => sourcesOf(files).get(event)?.file !== file);
  return hidden.map(([event, { file }]) => `${event} in ${file}`);
}

function runsGates(hook: Hook, { script }: HostSetup): boolean {
  return ALARM.test(commandLineOf(hook)) || commandLineOf(hook).includes(path.basename(script));
}

/** What the person should know even though the hook works. */
function remarksOn(setup: HostSetup): string[] {
  const { gates, host } = setup;
  const remarks: string[] = [];
  const ours = gates.filter(({ name }) => OUR_GATES.includes(name));
  if (ours.some(({ version }) => version !== VERSION)) {
    const list = ours.map(({ name, version = "1.0.0" }) => `${name} ${version}`).join(", ");
    remarks.push(`Warning: the gates are of mixed versions (${list}). Copy them again.`);
  }
  const scopes = [false, true].flatMap((isProject) => ifPossible(() => readHooksFiles({ ...setup, isProject })) ?? []);
  const places = [...new Map(scopes.map((place) => [place.file, place])).values()];
  const copies = places.flatMap((place) => hooksFor(host.events.stop, [place]));
  if (copies.filter((hook) => ALARM.test(commandLineOf(hook))).length > 1) {
    remarks.push("The gates are registered twice or more. A stop spends one block, but the agent may hear it twice.");
  }
  if (!hooksFor(host.events.start, readHooksFiles(setup)).some((hook) => runsGates(hook, setup))) {
    remarks.push("The agent does not get the rules at the start of a session. Run install to add that.");
  }
  return host.leftToYou ? [...remarks, `Left to you: ${host.leftToYou}`] : remarks;
}

export async function doctor(setup: HostSetup): Promise<void> {
  const { host } = setup;
  const files = readHooksFiles(setup);
  const hidden = hiddenByOurs(setup).join(", ");
  if (hidden) fail(`${files[0]!.file} hides your own hooks: ${hidden}. Run install or uninstall to bring them back`);
  const written = hooksFor(host.events.stop, files);
  if (!written.some((hook) => runsGates(hook, setup))) fail(`not registered in ${files[0]!.file}. Run install`);
  const hooks = host.expandsDefaults ? written.map((hook) => withDefaultsExpanded(hook, process.env)) : written;

  const folder = stateFolder(process.env);
  const good = { transcript_path: path.join(folder, `doctor-${process.pid}.jsonl`), prompt_id: undefined };
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  try {
    fs.writeFileSync(good.transcript_path, GOOD_TURN.map((row) => `${JSON.stringify(row)}\n`).join(""));
    await internals.doctor(setup, hooks, settingsFilesOf(setup), host.offSwitch, good);
  } catch (error) {
    const [, cause] = CAUSES.find(([sign]) => sign.test(causeOf(error))) ?? [];
    if (isBug(error) || !cause) throw error;
    fail(`${causeOf(error)}\nThe likely cause: ${cause}`);
  } finally {
    fs.rmSync(good.transcript_path, { force: true });
  }
  for (const remark of remarksOn(setup)) console.log(remark);
}
