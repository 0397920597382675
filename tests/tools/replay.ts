/** `npm run replay -- PATH... [--against REV] [--json]` judges the turns in saved transcripts as the hook would have. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import type { Gate } from "../../url-account-gate.ts";
import { ROOT } from "../support/project.ts";
import { transcriptsIn, type Turn, turnsIn } from "./turns.ts";

const EXAMPLES = 5;

type Version = typeof import("../../url-account-gate.ts") & { gates: Gate[] };
type Finding = { gate: string; file: string; turn: string; reply: string; missing: string[] };
type Tally = { judged: number; blocked: number; escaped: number; examples: Finding[]; escapes: Finding[] };
type Report = { turns: number; gates: Record<string, Tally>; newlyBlocked?: Finding[]; newlyPassed?: Finding[] };

async function versionIn(folder: string): Promise<Version> {
  const load = (file: string) => import(pathToFileURL(join(folder, file)).href);
  return { ...await load("url-account-gate.ts"), gates: (await load("run-gates.ts")).gates };
}

async function versionAt(revision: string): Promise<Version> {
  const git = (...args: string[]) => execFileSync("git", args, { cwd: ROOT, encoding: "utf8", stdio: "pipe" });
  const folder = mkdtempSync(join(tmpdir(), "stop-gates-"));
  try {
    for (const file of git("ls-tree", "--name-only", "--end-of-options", revision).split("\n")) {
      if (/\.m?ts$|^package\.json$/.test(file)) writeFileSync(join(folder, file), git("show", `${revision}:./${file}`));
    }
    return await versionIn(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** For each enabled gate: the first of the turn's stops that it blocks, and the first that escapes it. */
function judgeTurn({ gates, judgeAll, recordOf }: Version, { file, id, stops }: Turn) {
  const found = new Map<string, { blocked?: Finding; escaped?: Finding }>();
  for (const [index, { text, end, cwd, isWatched, time }] of stops.entries()) {
    const earlier = stops.slice(0, index).map((stop) => stop.text);
    const context = { settings: process.env, record: recordOf(file, id, end), cwd, earlier, replaces: !isWatched };
    for (const { gate, missing, notice, error } of judgeAll(gates, text, context)) {
      if (error) throw new Error(error);
      const finding = { gate, file, turn: time ?? id ?? `byte ${end}`, reply: text.slice(0, 200), missing };
      const { blocked, escaped } = found.get(gate) ?? {};
      found.set(gate, {
        blocked: blocked ?? (missing.length ? finding : undefined),
        escaped: escaped ?? (notice ? finding : undefined),
      });
    }
  }
  return found;
}

function replay(files: string[], now: Version, before?: Version): Report {
  const report: Report = { turns: 0, gates: {}, ...before && { newlyBlocked: [], newlyPassed: [] } };
  for (const [index, file] of files.entries()) {
    for (const turn of turnsIn(file)) {
      if (report.turns++ % 20 === 0) progress(`file ${index + 1} of ${files.length}, turn ${report.turns}`);
      const [current, former] = [judgeTurn(now, turn), before && judgeTurn(before, turn)];
      for (const [gate, { blocked, escaped }] of current) {
        const tally = report.gates[gate] ??= { judged: 0, blocked: 0, escaped: 0, examples: [], escapes: [] };
        tally.judged++;
        if (blocked && tally.blocked++ < EXAMPLES) tally.examples.push(blocked);
        if (escaped) tally.escaped = tally.escapes.push(escaped);
        if (blocked && !former?.get(gate)?.blocked) report.newlyBlocked?.push(blocked);
      }
      for (const [gate, { blocked }] of former ?? []) {
        if (blocked && !current.get(gate)?.blocked) report.newlyPassed?.push(blocked);
      }
    }
  }
  progress("");
  return report;
}

function progress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
}

function print({ turns, gates, newlyBlocked, newlyPassed }: Report): void {
  const short = (text: string) => JSON.stringify(text.length > 100 ? `${text.slice(0, 100)}…` : text);
  const list = (findings: Finding[]) => {
    for (const { gate, file, turn, reply, missing } of findings) {
      console.log(
        `  ${file} (${turn})\n    reply: ${short(reply)}\n    ${gate}: ${short(missing.join(", ") || "escaped")}`,
      );
    }
  };
  console.log(`Finished turns: ${turns}`);
  for (const [gate, { judged, blocked, escaped, examples, escapes }] of Object.entries(gates)) {
    console.log(`\n${gate}: ${judged} judged, ${blocked} blocked, ${escaped} escaped`);
    if (!newlyBlocked) list([...examples, ...escapes]);
  }
  for (const [title, findings] of [["Newly blocked", newlyBlocked], ["Newly passed", newlyPassed]] as const) {
    if (findings) console.log(`\n${title}: ${findings.length}`), list(findings);
  }
}

try {
  const options = { against: { type: "string" }, json: { type: "boolean" } } as const;
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  if (!positionals.length) throw new Error("usage: npm run replay -- PATH... [--against REV] [--json]");
  const files = [...new Set(positionals.flatMap((place) => transcriptsIn(resolve(process.env.INIT_CWD ?? "", place))))];
  const report = replay(files, await versionIn(ROOT), values.against ? await versionAt(values.against) : undefined);
  if (values.json) console.log(JSON.stringify(report, null, 2));
  else print(report);
  if (report.newlyBlocked?.length || report.newlyPassed?.length) process.exitCode = 1;
} catch (error) {
  console.error(`replay: ${(error as Error).message}`);
  process.exitCode = 1;
}
