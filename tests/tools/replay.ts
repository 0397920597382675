/** `npm run replay -- PATH... [--against REV] [--json] [--all]`: the gates' own `replay`, and a comparison with REV. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { describeReplay, describeTurns, type Replay, replay, type ReplayedTurn } from "../../.tools/replay.ts";
import { type Gate, internals, type Settings } from "../../done-claim-gate.ts";
import { gates } from "../../run-gates.ts";
import { copyRevision } from "../support/release.ts";

/** A revision's gates, with its own reader for those that had no other. */
async function gatesAt(revision: string): Promise<Gate[]> {
  const folder = mkdtempSync(join(tmpdir(), "stop-gates-"));
  const load = (file: string) => import(pathToFileURL(join(folder, file)).href);
  try {
    copyRevision(revision, folder);
    const { recordOf } = await load("footer-gate.ts");
    return (await load("run-gates.ts")).gates.map((gate: Gate) => ({ recordOf, ...gate }));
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

async function compare(places: string[], revision: string, settings: Settings, asJson: boolean): Promise<void> {
  const before = replay(places, await gatesAt(revision), settings, true);
  const now = replay(places, gates, settings, true);
  const newlyBlocked = blockedOnlyIn(now, before);
  const newlyPassed = blockedOnlyIn(before, now);
  if (newlyBlocked.length || newlyPassed.length) process.exitCode = 1;
  if (asJson) return console.log(JSON.stringify({ ...now, newlyBlocked, newlyPassed }, null, 2));

  for (const tally of Object.values(now.gates)) Object.assign(tally, { examples: [], escapes: [], notices: [] });
  console.log(describeReplay(now));
  console.log([`\nNewly blocked: ${newlyBlocked.length}`, ...describeTurns(newlyBlocked)].join("\n"));
  console.log([`\nNewly passed: ${newlyPassed.length}`, ...describeTurns(newlyPassed)].join("\n"));
}

try {
  const options = { against: { type: "string" }, json: { type: "boolean" }, all: { type: "boolean" } } as const;
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  process.chdir(process.env.INIT_CWD ?? "."); // where the user ran npm
  const { settings } = internals.settings.configForCommand(gates);
  if (values.against) {
    await compare(positionals, values.against, settings, Boolean(values.json));
  } else {
    const report = replay(positionals, gates, settings, values.all);
    console.log(values.json ? JSON.stringify(report, null, 2) : describeReplay(report));
  }
} catch (error) {
  console.error(`replay: ${(error as Error).message}`);
  process.exitCode = 1;
}
