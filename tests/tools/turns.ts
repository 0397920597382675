/** Finds the finished turns in saved transcripts, holding only one turn at a time. */
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { linesBackwards, stepsOf } from "../../url-account-gate.ts";

type Placed = ReturnType<typeof stepsOf> extends Generator<infer Step> ? Step : never;

export interface Turn {
  file: string;
  id?: string;
  /** Each reply at which the agent stopped: more than one if a hook sent it back. */
  stops: { text: string; end: number; cwd?: string; isWatched: boolean; time?: string }[];
}

export function transcriptsIn(place: string): string[] {
  if (!statSync(place).isDirectory()) return [place];
  const entries = readdirSync(place, { withFileTypes: true }).sort((a, b) => a.name.localeCompare(b.name));
  return entries.filter((entry) => entry.isDirectory() || entry.name.endsWith(".jsonl"))
    .flatMap((entry) => transcriptsIn(join(place, entry.name)));
}

/** Newest first. A reply is a stop when the next word is the user's or the host's, and is no interruption. */
export function* turnsIn(file: string): Generator<Turn> {
  let [stops, isLast]: [Turn["stops"], boolean] = [[], true];
  for (const step of everyStep(file)) {
    const { kind, text, status } = step;
    if (kind === "gap" || (kind === "other" && !status)) continue;
    if (kind === "reply" && isLast) stops.unshift(stopAt(file, step));
    isLast = kind === "prompt" || (kind === "note" && !text.startsWith("[Request interrupted"));
    if (!stops.length || (kind !== "prompt" && !text.startsWith("<task-notification>"))) continue;
    yield { file, id: step.turn, stops };
    stops = [];
  }
  if (stops.length) yield { file, stops };
}

/** The gates' reader stops at its byte budget, so this starts it again from the last whole row. */
function* everyStep(file: string): Generator<Placed> {
  for (let size = statSync(file).size; size > 0;) {
    let [resume, floor] = [0, 0];
    for (const step of stepsOf(file, size)) {
      if (step.start === step.end) floor = step.start;
      else yield (resume = step.start, step);
    }
    size = floor && (resume || floor);
  }
}

function stopAt(file: string, { text, start, end }: Placed): Turn["stops"][number] {
  const [line] = linesBackwards(file, Math.max(0, start - 1), end).next().value!;
  const { cwd, entrypoint, timestamp } = JSON.parse(line.replaceAll("\0", "").trim());
  return { text, end, cwd, isWatched: entrypoint === "cli", time: timestamp };
}
