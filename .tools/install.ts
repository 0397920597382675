/** `install` and `uninstall`, for every host. */
import type { Hook, HookSettings } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";
import { entryFor, folderOf, type Host, type HostSetup, type Place } from "./hosts.ts";
import { patched, withoutComments } from "./json-edit.ts";
import { tableOf } from "./table.ts";

const { fail, causeOf, isBug, ifPossible } = internals.errors;
const { fs, path, homePath, decodeText } = internals.files;
const { printable, MAX_MESSAGE } = internals.text;
const { stateFolder } = internals.state;
const { commandLineOf } = internals.commandLines;
const { isOurs } = internals.entries;
const { hooksIn, withOurEntry, printRemovedCommands, saveSettings } = internals.install;

/** A file of hooks with its contents, before or after an edit. `json` is undefined if there is no file. */
export interface HooksFile extends Place {
  json: string | undefined;
}

/** The JSON in a file of hooks. Throws if the host could not use it. */
function jsonIn(file: string, { wrapper, allowsComments }: Host): string {
  const text = decodeText(fs.readFileSync(file), file);
  const unwrapped = (wrapper && text ? /^const HOOKS = ([^]*?)^\/\/ end of HOOKS/m.exec(text)?.[1] : text) ??
    fail(`${file} is not the file that install wrote`);
  const lineBreak = unwrapped.trim() ? "\n" : ""; // a file of comments may end in the middle of one
  const json = withoutComments(unwrapped).trim() ? unwrapped : `${unwrapped}${lineBreak}{}\n`;
  try {
    JSON.parse(allowsComments ? withoutComments(json) : json.replace(/^\ufeff/, ""));
  } catch (error) {
    fail(`${file} is not JSON (${(error as Error).message})`);
  }
  return json;
}

/** The host's files of hooks: the user's, or those of the project in `root`. */
export function readHooksFiles({ host, isProject }: HostSetup, root: string = process.cwd()): HooksFile[] {
  return host.places.map((place) => {
    const file = path.join(folderOf(host, isProject ? root : undefined), place.file);
    return { ...place, file, json: fs.existsSync(file) ? jsonIn(file, host) : undefined };
  });
}

function settingsIn({ json = "{}", isBare }: HooksFile): HookSettings {
  const value = JSON.parse(withoutComments(json));
  return isBare ? { hooks: value } : value;
}

/** For each event, the file from which the host reads its hooks. */
export function sourcesOf(files: HooksFile[]): Map<string, HooksFile> {
  const read = files.filter(({ isSuperseded }) => !isSuperseded || files[0]!.json === undefined).reverse();
  return new Map(read.flatMap((place) => Object.keys(settingsIn(place)?.hooks ?? {}).map((event) => [event, place])));
}

/** The hooks that the host runs for an event. */
export function hooksFor(event: string, files: HooksFile[]): Hook[] {
  const source = sourcesOf(files).get(event);
  return source ? hooksIn(settingsIn(source), event) : [];
}

/** Chooses the file for our entry, so that it hides none of the user's hooks. It prefers the one that holds theirs. */
function homeOf(event: string, files: HooksFile[], theirs: HooksFile[]): string {
  const sources = sourcesOf(theirs);
  const present = theirs.find(({ file, json }) => json && file === sourcesOf(files).get(event)?.file);
  return (sources.get(event) ?? present ?? [...sources.values()].at(-1) ?? files[0]!).file;
}

function withEntry(place: HooksFile, setup: HostSetup, event: string, entry?: Hook): HooksFile {
  const before = settingsIn(place);
  const after = withOurEntry(before, setup, event, entry);
  if (after === before) return place;
  const value = place.isBare ? after.hooks ?? {} : { ...entry && setup.host.required, ...after };
  return { ...place, json: patched(place.json ?? "{}\n", value) };
}

/** An empty first file is removed if it is an extension, or if it would hide an older file. */
function withoutEmpty([first, ...others]: HooksFile[], { wrapper }: Host): HooksFile[] {
  const isInTheWay = wrapper || others.some(({ isSuperseded, json }) => isSuperseded && json);
  const isEmpty = /^\s*\{\s*\}\s*$/.test(first!.json ?? "");
  return [isEmpty && isInTheWay ? { ...first!, json: undefined } : first!, ...others];
}

/** The files as `uninstall` leaves them. */
export function withoutOurs(files: HooksFile[], setup: HostSetup): HooksFile[] {
  const events = Object.values(setup.host.events);
  const cleared = files.map((file) => events.reduce((place, event) => withEntry(place, setup, event), file));
  return withoutEmpty(cleared, setup.host);
}

/** The files as `install` leaves them. A new entry for the start of a session copies the one for stops. */
export function withOurs(files: HooksFile[], setup: HostSetup): HooksFile[] {
  const { events } = setup.host;
  const theirs = withoutOurs(files, setup);
  const withEvent = (place: HooksFile, event: string) => {
    const hooks = [event, events.stop].flatMap((each) => files.flatMap((file) => hooksIn(settingsIn(file), each)));
    const entry = entryFor(setup, hooks.find((hook) => isOurs(hook, setup)));
    return withEntry(place, setup, event, homeOf(event, files, theirs) === place.file ? entry : undefined);
  };
  return withoutEmpty(files.map((file) => Object.values(events).reduce(withEvent, file)), setup.host);
}

function writeHooksFiles(changed: HooksFile[], setup: HostSetup): void {
  const { before = "", after = "" } = setup.host.wrapper ?? {};
  for (const { file, json } of changed.toReversed()) { // ours leave the first file only once they are in another
    if (json === undefined) {
      fs.rmSync(file);
      console.log(`Removed ${file}, because nothing else was in it`);
    } else saveSettings(file, before + json + after, setup);
  }
}

/** Each of the user's hooks for an event, with its group's position and its own. */
function positionsOf(place: HooksFile, setup: HostSetup, event: string): { position: string; hook: Hook }[] {
  const entries = settingsIn(place).hooks?.[event] ?? [];
  const all = entries.flatMap((entry, at) => (entry.hooks ?? []).map((hook, n) => ({ position: `${at}:${n}`, hook })));
  return all.filter(({ hook }) => !isOurs(hook, setup));
}

function tellOfChanges(before: HooksFile[], after: HooksFile[], setup: HostSetup): void {
  for (const event of Object.values(setup.host.events)) {
    const allIn = (files: HooksFile[]) => files.flatMap((file) => hooksIn(settingsIn(file), event));
    printRemovedCommands(event, allIn(before), allIn(after));
    if (!setup.host.trustsByPosition) continue;
    const now = positionsOf(after[0]!, setup, event);
    const moved = positionsOf(before[0]!, setup, event).filter(({ position }, at) => position !== now[at]!.position);
    for (const { hook } of moved) {
      console.log(`Warning: this ${event} hook of yours moves up, and is skipped until you trust it again in /hooks:`);
      console.log(`  ${printable(commandLineOf(hook), MAX_MESSAGE)}`);
    }
  }
}

/** Runs `edit`. If a file cannot be edited, says why, and what to do by hand. */
function orByHand(advice: string, edit: () => void): void {
  try {
    edit();
  } catch (error) {
    if (isBug(error)) throw error;
    fail(`The settings cannot be edited safely, so nothing was changed. The cause: ${causeOf(error)}.\n${advice}`);
  }
}

export function install(setup: HostSetup, isDryRun: boolean): void {
  const { wrapper, places: [first] } = setup.host;
  const [fresh] = withOurs([{ ...first, json: undefined }], setup);
  orByHand(`Fix it, or add this by hand:\n${fresh!.json}`, () => {
    const before = readHooksFiles(setup);
    const after = withOurs(before, setup);
    const isOutdated = (file: string) => wrapper && !String(fs.readFileSync(file)).endsWith(wrapper.after);
    const changed = after.filter(({ file, json }, index) => json !== before[index]!.json || isOutdated(file));
    if (!changed.length) console.log(`Nothing to change in ${sourcesOf(before).get(setup.host.events.stop)!.file}`);
    if (!isDryRun) writeHooksFiles(changed, setup);
    tellOfChanges(before, after, setup);
    for (const place of isDryRun ? changed : []) {
      console.log(`Would set in ${place.file}:\n${JSON.stringify({ hooks: settingsIn(place).hooks }, null, 2)}`);
    }
  });
}

/** The backup, if the user has changed nothing since. Restoring it also brings back any empty lists that they had. */
function originalOf(cleared: HooksFile, setup: HostSetup): HooksFile | undefined {
  const backup = `${cleared.file}.stop-gates.bak`;
  const original = [{ ...cleared, json: jsonIn(backup, setup.host) }];
  const isOriginal = withoutOurs(original, setup)[0]!.json === original[0]!.json &&
    withoutOurs(withOurs(original, setup), setup)[0]!.json === cleared.json;
  return isOriginal ? { ...cleared, json: String(fs.readFileSync(backup)) } : undefined;
}

function describeLeftovers(files: HooksFile[], { script }: HostSetup): string {
  const places = [
    ["  the runner, and the files beside it", script],
    ["  the state", stateFolder(process.env)],
    ["  the compile cache", homePath(".cache/stop-gates")],
    ...files.map(({ file }) => ["  the backup", `${file}.stop-gates.bak`]),
  ];
  const left = places.filter(([, place = ""]) => fs.existsSync(place));
  return `Left behind. You may delete these unless another host or project uses them:\n${tableOf(left, 2)}`;
}

export function uninstall(setup: HostSetup, isDryRun: boolean): void {
  orByHand("Fix it, or remove the stop-gates entries by hand.", () => {
    const before = readHooksFiles(setup);
    const after = withoutOurs(before, setup);
    const changed = after.filter(({ json }, index) => json !== before[index]!.json);
    if (!changed.length) return console.log(`Nothing to change in ${before[0]!.file}`);
    if (isDryRun) console.log(`Would remove the stop-gates entries from ${changed.map(({ file }) => file).join(", ")}`);
    else writeHooksFiles(changed.map((place) => ifPossible(() => originalOf(place, setup)) ?? place), setup);
    tellOfChanges(before, after, setup);
    if (!isDryRun) console.log(describeLeftovers(before, setup));
  });
}
