/** `log`: what the gates did, from the state folder. */
import type { Finding, Gate, SessionEntry, Settings, StopEntry } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";
import { bracketed, countsByRule, describeRules, tableOf } from "./table.ts";

const { DAY } = internals.constants;
const { fail } = internals.errors;
const { path } = internals.files;
const { itemsOf } = internals.json;
const { toHalfWidth, printable, maskSecrets, splitList, languageOf, MAX_MESSAGE } = internals.text;
const { enabledGates } = internals.settings;
const { stateFolder, stateFilesIn, readState, KEPT_DAYS } = internals.state;
const { DOCTOR_SESSION } = internals.doctor;

const LATEST_CASES = 10;
const OUTCOMES = ["blocked", "putRight", "unmet", "escaped", "told", "skipped"] as const;
/** What the hook notes in place of a gate when a retry would have lost the answer. */
const WHOLE_REPLY = "whole-reply";
/** Release 1.0.0 did not say why a retry passed, so after this many blocks it may have been let through. */
const FIRST_BUDGET = 2;

const TEXT = {
  en: {
    gate: "gate",
    period: (turns: number, days: number) =>
      `${turns} ${turns === 1 ? "turn" : "turns"} in the last ${days === 1 ? "day" : `${days} days`}`,
    kept: " (older ones are not kept)",
    outcomes: {
      blocked: "blocked",
      putRight: "put right",
      unmet: "unmet",
      escaped: "escaped",
      told: "told",
      skipped: "skipped",
    },
    unjudged: "Stops that could not be judged:",
    switchedOff: "Switched off:",
    byRule: "Turns by rule",
    latest: "Latest cases",
    anyGate: "(any gate)",
    wholeReply: "A retry left out most of the answer, so the whole reply was asked for again.",
    noStops: (folder: string) => `No stop is logged in ${folder}, so the gates may not have run. Run doctor.`,
    allOff: "GATES_OFF switches every gate off.",
  },
  ja: {
    gate: "ゲート",
    period: (turns: number, days: number) => `直近 ${days} 日間: ${turns} ターン`,
    kept: "（これより前の記録は残りません）",
    outcomes: {
      blocked: "差し戻し",
      putRight: "解決",
      unmet: "未解決",
      escaped: "例外",
      told: "通知",
      skipped: "スキップ",
    },
    unjudged: "判定できなかった回数:",
    switchedOff: "無効にされたゲートやルール:",
    byRule: "ルール別のターン数",
    latest: "最近の事例",
    anyGate: "（共通）",
    wholeReply: "再送された返答から回答の大半が抜けていたため、全文の再送を求めました。",
    noStops: (folder: string) => `${folder} に記録がありません。ゲートが動いているか、doctor で確かめてください。`,
    allOff: "GATES_OFF により、すべてのゲートが無効になっています。",
  },
};

/** What became of one gate in one turn. */
interface Case {
  time: string;
  session: string;
  gate: string;
  outcomes: typeof OUTCOMES[number][];
  missing: string[];
  /** Every rule that fired in the turn. */
  codes: string[];
  escape: string | undefined;
  /** The fact that the reply left out, or else what was last wrong with it. */
  fact: string | undefined;
}

/** Something that happened in a session, and is not about one reply. */
interface Incident {
  time: string;
  session: string;
  text: string;
}

/** The lists are newest first. */
export interface Log {
  turns: number;
  cases: Case[];
  /** The stops that could not be judged. */
  failures: Incident[];
  /** What the user was told of the settings. */
  notices: Incident[];
  /** The gates and rules that were switched off in mid-session, or all at its start. */
  switchedOff: Incident[];
  /** A settings file changed in mid-session. */
  settingsChanged: boolean;
}

/** Release 1.0.0 noted only whether a reply was at fault, and by which run of gates. */
function findingsIn({ findings, by, blocks, ends }: StopEntry): Finding[] {
  const gate = String(by).includes(",") ? "(1.0.0)" : String(by);
  if (findings) return itemsOf(findings);
  return blocks || !ends ? [{ gate, missing: ["?"] }] : [];
}

/** Release 1.1.0 noted no codes, but the footer's are what it calls missing. */
function codesIn({ gate, missing, codes }: Finding): string[] {
  return codes ?? (gate === "footer" ? missing.filter((item) => item !== "?") : []);
}

/** Release 1.2.0 noted only its notice of the change. */
function switchedOffIn({ switchedOff, notice = "" }: SessionEntry): string[] {
  return switchedOff ?? splitList(/: .*?GATES_OFF=([^;]*?)(?:, GATES_|;|$)/.exec(notice)?.[1]);
}

/** Whether a reply that was sent back then passed because the settings changed, and not because it was put right. */
function wasEvaded(blocked: StopEntry, last: StopEntry, names: string[], events: SessionEntry[]): boolean {
  const between = events.filter(({ time }) => time > blocked.time! && time <= last.time!);
  const isRepeated = last.digest === blocked.digest && between.some(({ notice }) => notice);
  return isRepeated || between.flatMap(switchedOffIn).some((item) => names.includes(item));
}

/** Earlier releases masked less, so what they stored is masked again. */
function masked(text: string | undefined): string | undefined {
  return text && maskSecrets(text);
}

/** `turn` holds the entries of one turn, by any number of copies of the hook. */
function caseOf(gate: string, turn: StopEntry[], events: SessionEntry[]): Omit<Case, "time" | "session"> {
  const findingsOf = (entry: StopEntry) => findingsIn(entry).filter((finding) => finding.gate === gate);
  const missingIn = (entry: StopEntry) => findingsOf(entry).flatMap(({ missing }) => missing);
  const runs = new Set(turn.filter((entry) => findingsOf(entry).length).map(({ by }) => by));
  const entries = turn.filter(({ by }) => runs.has(by));
  const findings = entries.flatMap(findingsOf);
  const last = entries.at(-1)!;
  const codes = [...new Set(findings.flatMap(codesIn))];
  const escape = masked(findings.find((finding) => finding.escape)?.escape);
  const told = findings.findLast((finding) => finding.told)?.told;
  const blocked = entries.findLast((entry) => entry.blocks && missingIn(entry).length > 0);
  const names = [gate, ...codes.map((code) => `${gate}:${code}`)];
  const isStillFaulty = missingIn(last).length > 0 || Boolean(blocked && wasEvaded(blocked, last, names, events));
  const isEndKnown = Boolean(last.findings) || entries.filter(({ blocks }) => blocks).length < FIRST_BUDGET;
  const happened = {
    blocked,
    putRight: blocked && !isStillFaulty && !escape && !told && isEndKnown,
    unmet: isStillFaulty && !last.isSkipped, // also if it was sent back, and no reply followed
    escaped: escape,
    told,
    skipped: isStillFaulty && last.isSkipped,
  };
  const missing = (entries.map(missingIn).findLast((items) => items.length) ?? []).map(maskSecrets);
  const fact = told ?? findings.findLast((finding) => finding.fact)?.fact;
  return { gate, outcomes: OUTCOMES.filter((outcome) => happened[outcome]), missing, codes, escape, fact };
}

export function readLog(folder: string, since: number): Log {
  const log: Log = { turns: 0, cases: [], failures: [], notices: [], switchedOff: [], settingsChanged: false };
  for (const { file, time: changed } of stateFilesIn(folder)) {
    const session = path.basename(file, ".stops");
    if (session === DOCTOR_SESSION) continue;
    const placeOf = (time: number) => ({ time: new Date(time).toISOString(), session });
    const { stops, events } = readState(file);
    const turns = new Map<string, StopEntry[]>();
    for (const entry of stops) turns.set(entry.turn, [...turns.get(entry.turn) ?? [], entry]);
    let lastTold: string | undefined;
    for (const turn of turns.values()) {
      const time = Number(turn.at(-1)!.time) || changed;
      const gates = new Set(turn.flatMap(findingsIn).map(({ gate }) => gate));
      const cases = Array.from(gates, (gate) => ({ ...placeOf(time), ...caseOf(gate, turn, events) }));
      const news = cases.filter(({ outcomes, fact }) => outcomes.join() !== "told" || fact !== lastTold);
      lastTold = cases.find(({ outcomes }) => outcomes.includes("told"))?.fact; // the hook does not repeat it either
      if (time < since) continue;
      log.turns++;
      log.cases.push(...news);
    }
    for (const event of events.filter(({ time }) => time >= since)) {
      const incidents = (texts: (string | undefined)[]) =>
        texts.flatMap((text) => text ? { ...placeOf(event.time), text: maskSecrets(text) } : []);
      log.failures.push(...incidents([event.failure]));
      log.notices.push(...incidents([...event.slips ?? [], event.notice]));
      log.switchedOff.push(...incidents([switchedOffIn(event).join(", ")]));
      log.settingsChanged ||= Boolean(event.notice);
    }
  }
  for (const list of [log.cases, log.failures, log.notices, log.switchedOff]) {
    list.reverse().sort((a, b) => b.time.localeCompare(a.time));
  }
  return log;
}

/** For a CI log, which others can read. An escape keeps only its token or its kind. */
function withoutQuotes(log: Log): Log {
  const cases = log.cases.map((each) => {
    const fact = each.outcomes.includes("told") ? each.fact : each.fact?.replace(/"[^"]*"?|https?:\/\/[!-~]*/g, "…");
    return { ...each, missing: [], escape: each.escape?.split(":")[0], fact };
  });
  const failures = log.failures.map((each) => ({ ...each, text: each.text.replace(/: ".*/s, "") }));
  return { ...log, cases, failures };
}

/** By gate, how often each outcome came. */
function talliesOf(gates: Gate[], cases: Case[]): [gate: string, tally: Record<string, number>][] {
  const names = new Set([...gates.map(({ name }) => name), ...cases.map(({ gate }) => gate)]);
  return [...names].filter((name) => name !== WHOLE_REPLY).map((name) => {
    const outcomes = cases.filter(({ gate }) => gate === name).flatMap((each) => each.outcomes);
    const countOf = (outcome: string) => outcomes.filter((each) => each === outcome).length;
    return [name, Object.fromEntries(OUTCOMES.map((outcome) => [outcome, countOf(outcome)]))];
  });
}

/** Such as "2026-01-31 09:00". */
function localTime(time: string): string {
  return new Date(time).toLocaleString("sv").replace(/:\d+$/, "");
}

function rowOf({ time, gate, outcomes, missing, codes, escape, fact }: Case, words: typeof TEXT.en): string[] {
  const said = outcomes.map((outcome) => words.outcomes[outcome]).join(", ");
  if (gate === WHOLE_REPLY) return [localTime(time), words.anyGate, said, words.wholeReply];
  const withoutTag = fact?.replace(/^\[[A-Z-]+\] /, "");
  if (withoutTag && !escape) return [localTime(time), printable(gate), said, printable(withoutTag, Infinity)];
  const items = printable([escape ?? [], missing].flat().join(", "), MAX_MESSAGE);
  const rules = bracketed(codes.filter((code) => !missing.includes(code)));
  return [localTime(time), printable(gate), said, (items + rules).trim()];
}

function describeLog({ cases, failures, notices, switchedOff }: Log, gates: Gate[], words: typeof TEXT.en): string[] {
  const lineOf = ({ time, text }: Incident) => `${localTime(time)}  ${printable(text, MAX_MESSAGE)}`;
  const listed = (incidents: Incident[]) => incidents.slice(0, LATEST_CASES).map(lineOf).join("\n");
  const rows = talliesOf(gates, cases).map(([name, tally]) => [printable(name), ...Object.values(tally).map(String)]);
  const isAlwaysShown = ({ outcomes }: Case) => outcomes.includes("escaped") || outcomes.includes("told");
  const shown = cases.filter((each, index) => index < LATEST_CASES || isAlwaysShown(each));
  const latest = shown.map((each) => rowOf(each, words));
  return [
    tableOf([[words.gate, ...Object.values(words.outcomes)], ...rows], 1),
    describeRules(words.byRule, countsByRule(cases)),
    failures.length ? `${words.unjudged} ${failures.length}\n${listed(failures)}` : "",
    switchedOff.length ? `${words.switchedOff}\n${listed(switchedOff)}` : "",
    listed(notices),
    latest.length ? `${words.latest}\n${tableOf(latest, Infinity)}` : "",
  ].filter(Boolean);
}

export interface LogOptions {
  /** How far back to look. By default, and at most, the 7 days that are kept. */
  days?: string | undefined;
  json?: boolean | undefined;
  /** Quote no reply, and give 2 unless stops were judged and all ended well. */
  strict?: boolean | undefined;
}

/** What to print, and the exit code. */
export function log(gates: Gate[], settings: Settings, options: LogOptions = {}): { text: string; code: number } {
  const asked = Number(toHalfWidth(options.days ?? `${KEPT_DAYS}`));
  if (!(asked > 0 && asked < Infinity)) fail(`--days must be a number over 0, not "${options.days}"`);
  const days = Math.min(asked, KEPT_DAYS);
  const whole = readLog(stateFolder(settings), Date.now() - days * DAY);
  const found = options.strict ? withoutQuotes(whole) : whole;
  const { turns, cases, failures, switchedOff } = found;
  const words = TEXT[languageOf("", settings)];
  const ifNoStops = turns ? "" : words.noStops(stateFolder(settings));
  const silence = enabledGates(gates, settings).length ? ifNoStops : words.allOff;
  const isAmiss = silence || failures.length || switchedOff.length || found.settingsChanged ||
    cases.some((each) => each.outcomes.includes("unmet"));
  const code = options.strict && isAmiss ? 2 : 0;

  const totals = { gates: Object.fromEntries(talliesOf(gates, cases)), codes: countsByRule(cases) };
  if (options.json) return { text: JSON.stringify({ days, ...found, ...totals, unjudged: failures.length }), code };
  const period = words.period(turns, days) + (asked > days ? words.kept : "");
  return { text: [period, ...describeLog(found, gates, words), silence].join("\n\n").trim(), code };
}
