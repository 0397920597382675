/** `npm run replay -- PATH... [--against REV] [--json] [--all]`: the gates' own `replay`, and a comparison with REV. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { gates } from "../../run-gates.ts";
import { applyTeamFile, describeReplay, describeTurns, judgeAll, recordOf, replay } from "../../url-account-gate.ts";
import type { Release, Replay, ReplayedTurn } from "../../url-account-gate.ts";
import { copyRevision } from "../support/release.ts";

async function releaseAt(revision: string): Promise<Release> {
  const folder = mkdtempSync(join(tmpdir(), "stop-gates-"));
  const load = (file: string) => import(pathToFileURL(join(folder, file)).href);
  try {
    copyRevision(revision, folder);
    return { ...await load("url-account-gate.ts"), gates: (await load("run-gates.ts")).gates };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** The turns that one replay blocks and the other does not. */
function blockedOnlyIn(one: Replay, other: Replay): ReplayedTurn[] {
  const blockedIn = ({ gates }: Replay) => Object.values(gates).flatMap(({ examples }) => examples);
  const keyOf = ({ gate, file, turn }: ReplayedTurn) => `${gate} ${file} ${turn}`;
  const others = new Set(blockedIn(other).map(keyOf));
  return blockedIn(one).filter((turn) => !others.has(keyOf(turn)));
}

async function compare(places: string[], revision: string, asJson: boolean): Promise<void> {
  const before = replay(places, await releaseAt(revision), Infinity);
  const now = replay(places, { gates, judgeAll, recordOf }, Infinity);
  const newlyBlocked = blockedOnlyIn(now, before);
  const newlyPassed = blockedOnlyIn(before, now);
  if (newlyBlocked.length || newlyPassed.length) process.exitCode = 1;
  if (asJson) return console.log(JSON.stringify({ ...now, newlyBlocked, newlyPassed }, null, 2));

  for (const tally of Object.values(now.gates)) Object.assign(tally, { examples: [], escapes: [] });
  console.log(describeReplay(now));
  console.log([`\nNewly blocked: ${newlyBlocked.length}`, ...describeTurns(newlyBlocked)].join("\n"));
  console.log([`\nNewly passed: ${newlyPassed.length}`, ...describeTurns(newlyPassed)].join("\n"));
}

try {
  const options = { against: { type: "string" }, json: { type: "boolean" }, all: { type: "boolean" } } as const;
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  process.chdir(process.env.INIT_CWD ?? "."); // where the person ran npm
  for (const notice of applyTeamFile(process.cwd()).notices) console.error(notice);
  if (values.against) {
    await compare(positionals, values.against, Boolean(values.json));
  } else {
    const report = replay(positionals, { gates, judgeAll, recordOf }, values.all ? Infinity : undefined);
    console.log(values.json ? JSON.stringify(report, null, 2) : describeReplay(report));
  }
} catch (error) {
  console.error(`replay: ${(error as Error).message}`);
  process.exitCode = 1;
}
