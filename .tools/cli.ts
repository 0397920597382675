/** The commands that the runner has when this folder lies beside it. The module is what `main` calls `Commands`. */
import { type Gate, internals } from "../done-claim-gate.ts";
import { doctor } from "./doctor.ts";
import { HOSTS, setupOf } from "./hosts.ts";
import { install, uninstall } from "./install.ts";
import { log } from "./log.ts";
import { describeReplay, replay } from "./replay.ts";

const { fail, configForCommand } = internals;

const SWITCH = { type: "boolean" } as const;
const OPTIONS = {
  host: { type: "string" },
  days: { type: "string" },
  project: SWITCH,
  "dry-run": SWITCH,
  json: SWITCH,
  all: SWITCH,
  strict: SWITCH,
} as const;

export const names: string[] = ["log", "replay", "install", "uninstall", "doctor"];

export const usage: string = `
  --host HOST                           for those three: ${HOSTS.map(({ name }) => name).join(", ")}
  log [--days N] [--json] [--strict]    what the gates did; --strict exits 2 unless all stops were judged and ended well
  replay PATH... [--json] [--all]       what they would have done in saved transcripts`;

export async function run(args: string[], gates: Gate[], script: string): Promise<number | void> {
  const { parseArgs } = process.getBuiltinModule("node:util");
  const { values: flags, positionals: [name, ...words] } = parseArgs({
    args,
    options: OPTIONS,
    allowPositionals: true,
  });
  if (name === "replay") {
    const report = replay(words, gates, configForCommand(gates).settings, flags.all);
    return console.log(flags.json ? JSON.stringify(report, null, 2) : describeReplay(report));
  }
  if (words.length) fail(`unexpected argument "${words.at(-1)}". See --help`);
  if (name === "log") {
    const { text, code } = log(gates, configForCommand(gates).settings, flags);
    console.log(text);
    return code;
  }
  const setup = setupOf(gates, script, flags.host, flags.project);
  const isDryRun = Boolean(flags["dry-run"]);
  if (name === "uninstall") return uninstall(setup, isDryRun);
  if (name === "install") install(setup, isDryRun);
  if (name === "doctor" || !isDryRun) await doctor(setup);
}
