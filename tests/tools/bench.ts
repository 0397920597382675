/** `npm run bench`: whole-process runs, interleaved, as ratios of medians. `deno task bench` measures Deno. */
import { spawnSync } from "node:child_process";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gates } from "../../run-gates.ts";
import { copySet, IS_DENO, newFolder, payload, run, write } from "../support/process.ts";
import { floodsOf, hugeTranscript, UNITS } from "../support/floods.ts";
import { FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";
import { jsonl, prompt, reply, toolCall } from "../support/transcript.ts";

const ROUNDS = Number(process.argv[2] ?? 41);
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

/** The median of each measure, taken in turn so that a busy moment falls on all alike. */
function medians(measures: (() => number)[]): number[] {
  const rounds = Array.from({ length: ROUNDS + 2 }, () => measures.map((measure) => measure())).slice(2);
  return measures.map((_, index) => median(rounds.map((round) => round[index]!)));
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
function stop(command: string, transcript: string, text = REPLY): string {
  const input = JSON.stringify(payload(text, { transcript_path: transcript }));
  const { stdout, stderr, status } = spawnSync(command, { shell: true, cwd: home, env, input, encoding: "utf8" });
  if (status || (text === SUMMARY ? !stdout.includes("[DONE-CLAIM]") : stdout)) {
    throw new Error(`${command}: ${stdout}${stderr}`);
  }
  return stderr;
}

function report(measure: string, [value = 0, base = 0]: number[], unit: string, target: number): void {
  const figures = `${value.toFixed(1)} / ${base.toFixed(1)} ${unit}`;
  console.log(`${measure.padEnd(50)} ${(value / base).toFixed(2)}x  (${figures}; Node's target ${target}x)`);
}

await run(copySet(home), ["install"], { home });
const installed: string =
  JSON.parse(readFileSync(join(home, ".claude/settings.json"), "utf8")).hooks.Stop[0].hooks[0].command;
write(join(home, "empty.mjs"), "");
write(join(home, "one-line.ts"), "export const one: number = 1;\n");
const [small, large] = [transcriptOf("small.jsonl", 0), transcriptOf("large.jsonl", 500)];
const times = (...runs: Parameters<typeof stop>[]) => medians(runs.map((args) => () => timeOf(() => stop(...args))));

console.log(`${navigator.userAgent}, medians of ${ROUNDS} interleaved runs`);
const [withRecord = 0, withoutClaim = 0, empty = 0] = times([installed, small], [installed, small, NO_CLAIM], [
  `${runtime} empty.mjs`,
  small,
]);
report("Installed, no claim, against an empty .mjs", [withoutClaim, empty], "ms", 1.5);
report("Installed, needing the record, against the same", [withRecord, empty], "ms", 2);
const bare = times([`${runtime} run-gates.ts`, small], [`${runtime} one-line.ts`, small]);
report("run-gates.ts against a one-line .ts", bare, "ms", 1.8);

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
  const peaks = medians([large, small].map((file) => () => Number(stop(measured, file)) / 1024));
  report("500 MB transcript against a small one: peak memory", peaks, "MB", 1.15);
} else console.log("Peak memory was not measured: it takes GNU time.");

const replies = [1000, 100].map((lines) =>
  Array.from({ length: lines }, (_, n) => `Step ${n} is done: ${LINK}/${n}`).join("\n")
);
const judging = medians(replies.map((text) => () => timeOf(() => gates.forEach((gate) => gate.judge(text)))));
report("A reply ten times longer: judging time", judging, "ms", 10);

const lines = [1000, 100].map((count) => Array.from({ length: count }, (_, n) => `npx jest ${n}`).join("; "));
const records = lines.map((
  text,
) => [{ kind: "shell", text, output: "Tests: 1 passed\n".repeat(text.length / 12), status: "ok" } as const]);
const reading = medians(
  records.map((record) => () => timeOf(() => gates[2]!.judge("Fixed. 9999 tests pass.", { record }))),
);
report("Ten times the test commands in one call", reading, "ms", 10);

/** The time of one run in a 256 MB heap, whatever its verdict. */
function underStrain(text: string, transcript_path?: string): number {
  const command = `${runtime} ${IS_DENO ? "--v8-flags=" : ""}--max-old-space-size=256 run-gates.ts`;
  const input = JSON.stringify(payload(text, { session_id: `${Math.random()}`, transcript_path }));
  return timeOf(() => {
    const { status, stdout } = spawnSync(command, { shell: true, cwd: home, env, input, encoding: "utf8" });
    if (status !== 0 || stdout.includes("systemMessage")) throw new Error(`${text.slice(0, 20)}: ${status} ${stdout}`);
  });
}

const floods = UNITS.flatMap((unit) => floodsOf(unit).map((text) => underStrain(text)));
console.log(`Slowest of ${floods.length} replies of 1 MB: ${Math.max(...floods).toFixed(0)} ms (target 3000)`);
console.log(`A turn at the end of 2 GB: ${underStrain("Lint passes.", hugeTranscript()).toFixed(0)} ms (target 3000)`);
