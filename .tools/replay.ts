/** `replay`: what the gates would have done in saved transcripts. It writes nothing. */
import type { Gate, Judged, OutlineStep, Settings, Step } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";
import { bracketed, countsByRule, describeRules } from "./table.ts";

const { KILOBYTE } = internals.constants;
const { fail, ifPossible } = internals.errors;
const { fs, path, readableSize, linesBackwards } = internals.files;
const { textOf } = internals.json;
const { printable, maskSecrets, MAX_MESSAGE } = internals.text;
const { readOutline, asksToSkip, oneShotSignIn, INTERRUPTION, MAX_RECORD } = internals.transcript;
const { judgeAll, factOf, findingOf } = internals.judging;

const EXAMPLES = 5;
/** This many characters of a reply are shown. */
const REPLY_START = 200;

/** A turn that a gate would have blocked or told the user about, or that escaped it. */
export interface ReplayedTurn {
  gate: string;
  file: string;
  /** The reply's time, else the turn's id, else its place in the file. */
  turn: string;
  /** How the reply starts. */
  reply: string;
  missing: string[];
  /** For a block: the rules that fired in the turn, and what its reason says is wrong. */
  codes?: string[];
  fact?: string;
}

/** A file or folder of which nothing was judged. `why` follows its path: "cannot be read". */
interface SkippedFile {
  file: string;
  why: string;
}

/** The numbers of one gate's turns, the first that it blocked, and all that escaped it. */
interface Tally {
  judged: number;
  blocked: number;
  escaped: number;
  told: number;
  examples: ReplayedTurn[];
  escapes: ReplayedTurn[];
  notices: ReplayedTurn[];
}

export interface Replay {
  /** The number of finished turns. */
  turns: number;
  gates: Record<string, Tally>;
  /** By "gate:code": the number of turns in which the rule fired. */
  codes: Record<string, number>;
  /** A subagent's file is not among them: it is read with its parent's. */
  skipped: SkippedFile[];
}

// Finding the transcripts

/** The names that hosts give to sessions. Gemini's older .json files cannot be read, and are reported. */
const SESSION_FILE = /\.jsonl$|^session-.*\.json$/;
/** In the first line of a subagent's own transcript, which fires no Stop. */
const OF_SUBAGENT = /"kind":"subagent"|"parent_thread_id":"|"source":\{"subagent"|"isSidechain":true/;

function isSubagentsFile(file: string): boolean {
  const start = new Uint8Array(4 * KILOBYTE);
  const descriptor = fs.openSync(file, "r");
  fs.readSync(descriptor, start);
  fs.closeSync(descriptor);
  return OF_SUBAGENT.test(new TextDecoder().decode(start).split("\n", 1)[0]!);
}

/** The files that may be sessions, and the folders that cannot be listed. A linked folder is read only if named. */
function sessionFilesIn(place: string): string[] {
  type Child = { name: string; isDirectory(): boolean };
  const children = ifPossible((): Child[] => fs.readdirSync(place, { withFileTypes: true }));
  return children?.flatMap((child) => {
    const inner = path.join(place, child.name);
    return child.isDirectory() ? sessionFilesIn(inner) : SESSION_FILE.test(child.name) ? inner : [];
  }).sort() ?? [place];
}

function whyUnreadable(file: string): string | undefined {
  if (readableSize(file) === undefined) return "cannot be read";
  if (isSubagentsFile(file)) return undefined;
  for (const { kind } of readOutline(file)) if (kind !== "gap") return undefined;
  return "is not a transcript of a supported host";
}

/** Throws if a place is not there, or if none holds a transcript. */
function transcriptsIn(places: string[]): { files: string[]; skipped: SkippedFile[] } {
  const missing = places.find((place) => !ifPossible(() => fs.lstatSync(place)));
  if (missing) fail(`${missing} is missing or cannot be read`);
  const all = [...new Set(places.flatMap(sessionFilesIn))].map((file) => ({ file, why: whyUnreadable(file) }));
  const files = all.flatMap(({ file, why }) => why ? [] : file);
  const skipped = all.flatMap(({ file, why }) => why ? { file, why } : []);
  if (files.length) return { files: files.filter((file) => !isSubagentsFile(file)), skipped };
  return fail([`${places.join(", ")} holds no transcript of a supported host`, ...describeSkipped(skipped)].join("\n"));
}

// Finding the turns

/** A finished turn. */
interface SavedTurn {
  id: string | undefined;
  /** Each reply at which the agent stopped: more than one if a hook sent it back. */
  stops: OutlineStep[];
  /** The offset of the user's [NO-GATES]. Replies after it are let through. */
  skippedFrom: number;
}

/** Oldest first. A reply is a stop if the next message is the user's or the host's, and is not an interruption. */
function savedTurnsIn(file: string): SavedTurn[] {
  const newTurn = (): SavedTurn => ({ id: undefined, stops: [], skippedFrom: Infinity });
  const turns = [newTurn()];
  let isBeforeAWord = true;
  for (const step of readOutline(file, readableSize(file), Infinity)) {
    const { kind, text } = step;
    const turn = turns.at(-1)!;
    const mayOutlastTheTurn = textOf(step.json?.payload?.item?.id).startsWith("exec-"); // a command of Codex's script
    if (kind === "gap" || mayOutlastTheTurn) continue;
    if (kind === "reply" && isBeforeAWord) turn.stops.unshift(step);
    isBeforeAWord = kind === "prompt" || (kind === "note" && !text.startsWith(INTERRUPTION));
    if ((kind === "prompt" || step.isTyped) && asksToSkip(text)) turn.skippedFrom = step.start;
    if (kind !== "prompt" && !text.startsWith("<task-notification>")) continue;
    turn.id = step.turn;
    turns.push(newTurn());
  }
  return turns.filter(({ stops }) => stops.length).reverse();
}

// The record at each stop. A rule may search all of it, so its older part is bounded, which keeps a replay linear.

/** This many turns are read afresh for each stop, because later rows can change what they mean. */
const FRESH_TURNS = 3;
/** The most older steps that are kept: of those that differ only in their numbers, and in all. The rest is a gap. */
const MAX_OLDER = { alike: 20, inAll: 400 };
const GAP: Step = { kind: "gap", text: "" };

type PlacedStep = Step & { start?: number };
type Reader = NonNullable<Gate["recordOf"]>;
type Records = (turn: string | undefined, end: number) => Iterable<Step>;

function bounded(older: PlacedStep[], floor: number): Step[] {
  const times = new Map<string, number>();
  const kept: Step[] = [];
  for (const step of older) {
    const { kind, status, text, start = floor } = step;
    if (kept.length === MAX_OLDER.inAll || (kind === "prompt" && start < floor)) return [...kept, GAP];
    const shape = `${kind} ${status} ${text.slice(0, MAX_MESSAGE).replace(/\d+/g, "")}`;
    times.set(shape, (times.get(shape) ?? 0) + 1);
    if (kind !== "reply" && kind !== "note" && times.get(shape)! <= MAX_OLDER.alike) kept.push(step);
  }
  return kept;
}

/** Gives the records of one file's stops, taken oldest first. Each reads only as far as the one before has. */
function recordsIn(file: string, read: Reader): Records {
  let known = { before: -1, steps: [] as Step[] };

  function* walk(record: Iterable<PlacedStep>, end: number): Generator<Step> {
    const older: Step[] = [];
    let prompts = 0;
    let edge: number | undefined;
    for (const step of record) {
      if (edge === undefined) yield step;
      else older.push(step);
      if (step.kind === "prompt" && ++prompts === FRESH_TURNS) edge = step.start;
      if (edge === undefined || step.kind !== "prompt" || step.start !== known.before) continue;
      older.push(...known.steps);
      break;
    }
    if (edge === undefined) return;
    known = { before: edge, steps: bounded(older, end - MAX_RECORD) };
    yield* known.steps;
  }

  return (turn, end) => {
    const record = read(file, turn, end);
    return { [Symbol.iterator]: () => walk(record, end) };
  };
}

// Judging

type ReplayedVerdict = Judged & { found: ReplayedTurn };

/** Each row that says whether the run was a one-shot run, where that differs from the row before. Newest first. */
function oneShotSignsIn(file: string): { start: number; isOneShot: boolean }[] {
  const signs: { start: number; isOneShot: boolean }[] = [];
  for (const { json, start } of linesBackwards(file, 0, readableSize(file) ?? 0)) {
    const isOneShot = oneShotSignIn(json);
    if (isOneShot === undefined) continue;
    if (signs.at(-1)?.isOneShot === isOneShot) signs.pop();
    signs.push({ start, isOneShot });
  }
  return signs;
}

/** For each finished turn of a file, each gate's verdict on each of its stops, in order. */
function* judgeSavedTurns(file: string, gates: Gate[], settings: Settings): Generator<ReplayedVerdict[]> {
  const records = new Map<Reader, Records>();
  const recordsBy = (read: Reader) => records.get(read) ?? records.set(read, recordsIn(file, read)).get(read)!;
  const signs = oneShotSignsIn(file);
  for (const { id, stops, skippedFrom } of savedTurnsIn(file)) {
    yield stops.flatMap(({ text, start, end, json: row }, index) => {
      const staysOnScreen = textOf(row?.entrypoint) === "cli"; // Claude Code ran in a terminal
      const earlier = stops.slice(0, index).map((stop) => stop.text);
      const isOneShot = signs.find((sign) => sign.start <= start)?.isOneShot;
      const context = { settings, cwd: textOf(row?.cwd) || undefined, earlier, replaces: !staysOnScreen, isOneShot };
      const turn = textOf(row?.timestamp) || id || `byte ${end}`;
      return judgeAll(gates, text, context, (read) => recordsBy(read)(id, end)).map((verdict) => {
        if (verdict.error) fail(verdict.error);
        const missing = start > skippedFrom ? [] : verdict.missing;
        const reply = printable(text, REPLY_START);
        const found = { gate: verdict.gate, file, turn, reply, missing: missing.map(maskSecrets) };
        return { ...verdict, missing, found };
      });
    });
  }
}

/** The first of these verdicts that would have sent a reply back, with the codes of them all. */
function blockIn(verdicts: ReplayedVerdict[]): ReplayedTurn | undefined {
  const blocks = verdicts.filter(({ missing }) => missing.length);
  if (!blocks.length) return undefined;
  const codes = [...new Set(blocks.flatMap(({ codes = [] }) => codes))];
  return { ...blocks[0]!.found, codes, fact: factOf({ ...blocks[0]!, codes: [] }) };
}

/** The fact that the user would have been told at the end of a turn. */
function noticeIn(verdicts: ReplayedVerdict[], gate: Gate): ReplayedTurn | undefined {
  const last = verdicts.at(-1)!;
  const { told } = findingOf(last, [gate]);
  return told ? { ...last.found, fact: told } : undefined;
}

function newTally(): Tally {
  return { judged: 0, blocked: 0, escaped: 0, told: 0, examples: [], escapes: [], notices: [] };
}

/** Judges every finished turn in files or folders of transcripts, with progress on a terminal. */
export function replay(places: string[], gates: Gate[], settings: Settings, isAll = false): Replay {
  if (!places.length) fail("replay needs a transcript or a folder of them, such as ~/.claude/projects");
  const { files, skipped } = transcriptsIn(places.map((place) => path.resolve(place)));
  const progress = (text: string) => process.stderr.isTTY && process.stderr.write(`\r\x1b[K${text}`);
  const tallies: Record<string, Tally> = {};
  const blocks: ReplayedTurn[] = [];
  let turns = 0;
  for (const [index, file] of files.entries()) {
    const turnsBefore = turns;
    const lastTold = new Map<Gate, string | undefined>();
    for (const verdicts of judgeSavedTurns(file, gates, settings)) {
      progress(`file ${index + 1} of ${files.length}, turn ${++turns}`);
      for (const gate of gates) {
        const own = verdicts.filter((verdict) => verdict.gate === gate.name);
        if (!own.length) continue;
        const tally = tallies[gate.name] ??= newTally();
        const block = blockIn(own);
        const notice = noticeIn(own, gate);
        const escape = gate.noticesAreFacts ? undefined : own.find(({ notice }) => notice);
        tally.judged++;
        if (block) blocks.push(block);
        if (block && (tally.blocked++ < EXAMPLES || isAll)) tally.examples.push(block);
        if (escape) tally.escaped = tally.escapes.push(escape.found);
        const isNews = notice && notice.fact !== lastTold.get(gate); // the hook does not repeat a fact either
        if (isNews && (tally.told++ < EXAMPLES || isAll)) tally.notices.push(notice);
        lastTold.set(gate, notice?.fact);
      }
    }
    if (turns === turnsBefore) skipped.push({ file, why: "holds no finished turn" });
  }
  progress("");
  return { turns, gates: tallies, skipped, codes: countsByRule(blocks) };
}

// The report

/** A few lines for each turn. */
export function describeTurns(turns: ReplayedTurn[]): string[] {
  return turns.flatMap(({ gate, file, turn, reply, missing, codes = [], fact }) => [
    `  ${printable(file, Infinity)} (${printable(turn)})`,
    `    reply: "${printable(reply)}"`,
    `    ${gate}: ${missing.length ? `blocked${bracketed(codes)}` : fact ? "told" : "escaped"}`,
    ...fact ? [`    ${fact}`] : [],
  ]);
}

function describeSkipped(skipped: SkippedFile[]): string[] {
  return skipped.map(({ file, why }) => `  ${printable(file, Infinity)} ${why}`);
}

export function describeReplay({ turns, gates, codes, skipped }: Replay): string {
  const sections = Object.entries(gates).map(([gate, tally]) => [
    `${gate}: ${tally.judged} judged, ${tally.blocked} blocked, ${tally.escaped} escaped, ${tally.told} told`,
    ...describeTurns([...tally.examples, ...tally.escapes, ...tally.notices]),
  ]);
  if (skipped.length) sections.unshift([`Files skipped: ${skipped.length}`, ...describeSkipped(skipped)]);
  const parts = [...sections.map((lines) => lines.join("\n")), describeRules("Turns by rule", codes)];
  return [`Finished turns: ${turns}`, ...parts.filter(Boolean)].join("\n\n");
}
