/**
 * The commands that the runner has when this folder is beside it. Each command's module is loaded only when it is
 * needed, and takes the host block's helpers from here.
 */
import type { internals as hostBlock, Invocation, Program } from "../done-claim-gate.ts";

/** Every gate has the same host block, but the user may have removed any of them, or kept an older one. */
async function loadHostBlock(): Promise<typeof hostBlock> {
  for (const file of ["../done-claim-gate.ts", "../footer-gate.ts", "../url-account-gate.ts"]) {
    const gate = await import(file).catch(() => undefined);
    if (gate?.internals?.constants) return gate.internals;
  }
  throw Object.assign(new Error("No current gate is beside the .tools folder. Download stop-gates again"), {
    code: "ENOENT",
  });
}

export const internals: typeof hostBlock = await loadHostBlock();
const { fail } = internals.errors;
const { configForCommand } = internals.settings;

const BROWSER_COMMANDS = ["open", "whose", "profiles"];

export const names: string[] = ["log", "replay", "install", "uninstall", "doctor", ...BROWSER_COMMANDS];

export const usage: string =
  `  --host HOST                           for those three: claude, codex, gemini, copilot, qwen, droid or pi
  log [--days N] [--json] [--strict]    show what the gates did; --strict exits 2 unless every turn ended well
  replay PATH... [--json] [--all]       show what they would have done in saved transcripts
  open --account EMAIL URL [--dry-run]  open the URL in that account's browser profile
  whose URL [--json]                    rank the browser's profiles by their visits to that site
  profiles                              list each profile's folder, name and e-mail address`;

async function setUp({ name, flags }: Invocation, program: Program): Promise<void> {
  const { setupOf } = await import("./hosts.ts");
  const { install, uninstall } = await import("./install.ts");
  const { doctor } = await import("./doctor.ts");
  if (name === "doctor") return await doctor(program, flags.host, flags.project);
  const setup = setupOf(program, flags.host, flags.project);
  const isDryRun = Boolean(flags["dry-run"]);
  if (name === "uninstall") return uninstall(setup, isDryRun);
  install(setup, isDryRun);
  if (!isDryRun) await doctor(program, setup.host.name, setup.isProject);
}

export async function run(invocation: Invocation, program: Program): Promise<number | void> {
  const { name, words, flags } = invocation;
  const { gates } = program;
  if (BROWSER_COMMANDS.includes(name)) {
    const missing = () =>
      fail(`${name} needs .tools/browser.ts. Download stop-gates as its README says under "Install"`);
    const { runBrowserCommand } = await import("./browser.ts").catch(missing);
    return await runBrowserCommand(invocation, configForCommand(gates).settings);
  }
  if (name === "replay") {
    const { describeReplay, replay } = await import("./replay.ts");
    const report = replay(words, gates, configForCommand(gates).settings, flags.all);
    return console.log(flags.json ? JSON.stringify(report, null, 2) : describeReplay(report));
  }
  if (words.length) fail(`Unexpected argument "${words.at(-1)}". See --help`);
  if (name !== "log") return await setUp(invocation, program);
  const { log } = await import("./log.ts");
  const { text, code } = log(gates, configForCommand(gates).settings, flags);
  console.log(text);
  return code;
}
