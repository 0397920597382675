/** `npm run bench`: whole-process runs, interleaved, as the median of each round's ratio. `deno task bench` measures Deno. */
import { spawnSync } from "node:child_process";
import { appendFileSync, existsSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { replay } from "../../.tools/replay.ts";
import { internals, recordOf } from "../../done-claim-gate.ts";
import { gates } from "../../run-gates.ts";
import { copySet, IS_DENO, newFolder, payload, run, write } from "../support/process.ts";
import { floodsOf, hugeTranscript, UNITS } from "../support/floods.ts";
import { copyRevision } from "../support/release.ts";
import { FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";
import { commandIn } from "../support/user.ts";
import { jsonl, prompt, reply, toolCall, transcript } from "../support/transcript.ts";

const ROUNDS = Number(process.argv[2] ?? 41);
/** Start-up is held against this release, 2.0.0. */
const BASELINE = "1525390";
const REPLY = `Fixed the loader, and all 14 tests pass. ${LONG_EN}\n${LINK} (open as **ops**)\n\n${FOOTER_EN}`;

const NO_CLAIM = `${LONG_EN}\n\n${FOOTER_EN}`;
const SUMMARY =
  `Done. Fixed it. Tests pass. Lint passes. The build passes. Types are clean. Pushed. I read all 13 files.`;

const home = newFolder();
const env = { HOME: home, PATH: `${dirname(process.execPath)}:/usr/bin:/bin`, DENO_NO_UPDATE_CHECK: "1" };
const runtime = IS_DENO ? "deno run -A --no-config --no-lock" : "node";

function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1]!;
}

/** Each measure's values, taken in turn so that a busy moment falls on all alike. */
function interleaved(measures: (() => number)[]): number[][] {
  const rounds = Array.from({ length: ROUNDS + 2 }, () => measures.map((measure) => measure())).slice(2);
  return measures.map((_, index) => rounds.map((round) => round[index]!));
}

function timeOf(action: () => void): number {
  const start = performance.now();
  action();
  return performance.now() - start;
}

/** A transcript of about that size, ending in the turn that REPLY tells of. */
function transcriptOf(name: string, megabytes: number): string {
  const work = (id: string) => [
    prompt("Fix the loader.", id),
    ...toolCall({ name: "Read", file: "/app/loader.ts", output: "const line = 1;\n".repeat(500) }),
    ...toolCall({ name: "Edit", file: "/app/loader.ts" }),
    ...toolCall({ name: "Bash", command: "npm test", output: "Tests: 14 passed, 14 total" }),
  ];
  const file = write(join(home, name), "");
  const past = jsonl(Array.from({ length: 100 }, () => [...work("p0"), reply("OK.")]).flat());
  for (let size = 0; size < megabytes * 1e6; size += past.length) appendFileSync(file, past);
  appendFileSync(file, jsonl(work("p1")));
  return file;
}

/** Runs a command on a Stop payload. REPLY passes only if the record was read, so any output is an error. */
function stop(command: string, file: string, text = REPLY): string {
  const input = JSON.stringify(payload(text, { transcript_path: file }));
  rmSync(join(home, ".local/state/stop-gates"), { recursive: true, force: true }); // or the budget would run out
  const { stdout, stderr, status } = spawnSync(command, { shell: true, cwd: home, env, input, encoding: "utf8" });
  if (status || (text === SUMMARY ? !stdout.includes("[DONE-CLAIM]") : stdout)) {
    throw new Error(`${command}: ${stdout}${stderr}`);
  }
  return stderr;
}

function report(measure: string, [values = [], bases = []]: number[][], unit: string, target?: number): void {
  const ratio = median(values.map((value, round) => value / bases[round]!));
  const figures = `${median(values).toFixed(1)} / ${median(bases).toFixed(1)} ${unit}`;
  const aim = target ? `; Node's target ${target}x` : "";
  console.log(`${measure.padEnd(56)} ${ratio.toFixed(2)}x  (${figures}${aim})`);
}

/** The command that a runner's `install` registers. */
async function install(runner: string): Promise<string> {
  await run(runner, ["install"], { home });
  return commandIn(join(home, ".claude/settings.json"));
}

const before = newFolder();
copyRevision(BASELINE, before);
const [released, installed] = [await install(join(before, "run-gates.ts")), await install(copySet(home))];
const project = newFolder();
await run(copySet(join(project, ".stop-gates")), ["install", "--project"], { home, cwd: project });
const committed = `export CLAUDE_PROJECT_DIR='${project}'; ${commandIn(join(project, ".claude/settings.json"))}`;
write(join(home, "empty.mjs"), "");
const [small, large] = [transcriptOf("small.jsonl", 0), transcriptOf("large.jsonl", 500)];
type Stop = Parameters<typeof stop>;
const times = (...runs: Stop[]) => interleaved(runs.map((args) => () => timeOf(() => stop(...args))));

console.log(`${navigator.userAgent}, medians of ${ROUNDS} interleaved runs`);
const byHand = (folder: string) => `${runtime} '${join(folder, "run-gates.ts")}'`;
for (const [turn, text] of [["No claim", NO_CLAIM], ["Needing the record", REPLY]] as const) {
  const commands = [installed, released, byHand(home), byHand(before), committed, `${runtime} empty.mjs`];
  const [now, then, wired, wiredThen, shared, empty] = times(...commands.map((each) => [each, small, text] as Stop));
  report(`${turn}: installed, against 2.0.0`, [now!, then!], "ms", 1.15);
  report(`${turn}: wired by hand, against 2.0.0`, [wired!, wiredThen!], "ms", 1.15);
  report(`${turn}: a project's entry, against a user's`, [shared!, now!], "ms");
  report(`${turn}: against an empty process`, [now!, empty!], "ms");
}

const commands = Array.from(
  { length: 4500 },
  (_, n) => toolCall({ name: "Bash", command: `git log -${n} | head`, output: "a\n".repeat(20) }),
);
const busy = write(join(home, "busy.jsonl"), jsonl([prompt("Go.", "p1"), ...commands.flat()]));
report(
  "4,500 commands: 8 claims against none",
  times([installed, busy, SUMMARY], [installed, busy, NO_CLAIM]),
  "ms",
  10,
);
report("500 MB transcript against a small one: time", times([installed, large], [installed, small]), "ms", 1.15);

if (existsSync("/usr/bin/time") && process.platform === "linux") {
  const measured = `/usr/bin/time -f %M sh ${write(join(home, "installed.sh"), installed)}`;
  const peaks = interleaved([large, small].map((file) => () => Number(stop(measured, file)) / 1024));
  report("500 MB transcript against a small one: peak memory", peaks, "MB", 1.15);
} else console.log("Peak memory was not measured: it takes GNU time.");

/** Linear work takes about ten times as long on ten times the input. `prepare` gives the work to be timed. */
function reportGrowth(measure: string, size: number, prepare: (size: number) => () => unknown): void {
  const works = [size, size / 10].map(prepare);
  report(`Ten times the ${measure}`, interleaved(works.map((work) => () => timeOf(work))), "ms", 10);
}

const repeated = <T>(count: number, make: (n: number) => T) => Array.from({ length: count }, (_, n) => make(n));
const afterCommand = (text: string, output = "") => () =>
  gates[2]!.judge("Fixed. 9999 tests pass.", { record: [{ kind: "shell", text, output, status: "ok" }] });

reportGrowth("lines of a reply", 1000, (lines) => {
  const text = repeated(lines, (n) => `Step ${n} is done: ${LINK}/${n}`).join("\n");
  return () => gates.map((gate) => gate.judge(text));
});
for (const [pieces, piece] of [["sentences on a link's line", "It is public. "], ["digits in a claim", "1"]] as const) {
  reportGrowth(pieces, 50_000, (count) => {
    const text = `${LINK} Tests pass ${piece.repeat(count)}`;
    return () => gates.map((gate) => gate.judge(text));
  });
}
reportGrowth("secrets to mask", 10_000, (count) => {
  const text = repeated(count, (n) => `${LINK}?token=a${n} --password p${n}`).join(" ");
  return () => internals.text.maskSecrets(text);
});
reportGrowth(
  "test commands in one call",
  1000,
  (count) => afterCommand(repeated(count, (n) => `npx jest ${n}`).join("; "), "Tests: 1 passed\n".repeat(count)),
);
reportGrowth('\\" in a command of 50 KB', 25_000, (count) => afterCommand(`echo ${'\\"'.repeat(count)}`));
for (
  const [each, text] of [["several claims", SUMMARY], ["a footer", `${LONG_EN}\n${FOOTER_EN} (closing procedure done)`]]
) {
  reportGrowth(`turns replayed, each with ${each}`, 500, (turns) => {
    const look = (n: number) => toolCall({ name: "Bash", command: `git log -${n}`, output: "a\n".repeat(20) });
    const file = transcript(repeated(turns, (n) => [prompt("Go.", `p${n}`), ...look(n), reply(text!)]).flat());
    return () => replay([file], gates, {});
  });
}
reportGrowth("subagent files", 2000, (count) => {
  const folder = newFolder();
  const launches = repeated(count, (n) => {
    write(join(folder, `transcript/subagents/agent-a${n}.jsonl`), jsonl(toolCall({ name: "Bash", command: "ls" })));
    const [call, result] = toolCall({ name: "Agent", command: "Look." });
    return [call, { ...result, toolUseResult: { agentId: `a${n}` } }];
  });
  const file = transcript([prompt("Go.", "p1"), ...launches.flat()], folder);
  return () => {
    if ([...recordOf(file)].length <= 2 * count) throw new Error("the subagents' steps were not read");
  };
});

/** The time of one run in a 256 MB heap, whatever its verdict. */
function underStrain(text: string, transcript_path?: string): number {
  const command = `${runtime} ${IS_DENO ? "--v8-flags=" : ""}--max-old-space-size=256 run-gates.ts`;
  const input = JSON.stringify(payload(text, { session_id: `${Math.random()}`, transcript_path }));
  return timeOf(() => {
    const { status, stdout } = spawnSync(command, { shell: true, cwd: home, env, input, encoding: "utf8" });
    if (status !== 0 || /did not run|Nothing was checked/.test(stdout)) {
      throw new Error(`${text.slice(0, 20)}: ${stdout}`);
    }
  });
}

const floods = UNITS.map((unit) => ({ unit, time: Math.max(...floodsOf(unit).map((text) => underStrain(text))) }));
const [slowest] = floods.toSorted((a, b) => b.time - a.time);
const { unit, time } = slowest!;
console.log(
  `The slowest of ${floods.length} kinds of 1 MB reply, ${JSON.stringify(unit)}: ${time.toFixed(0)} ms (target 3000)`,
);
console.log(`A turn at the end of 2 GB: ${underStrain("Lint passes.", hugeTranscript()).toFixed(0)} ms (target 3000)`);
