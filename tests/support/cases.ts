/** The invented, model-labelled cases in fixtures/, each with the context that its host would give. */
import { type Context, recordOf } from "../../done-claim-gate.ts";
import { fixture, readJsonl } from "./samples.ts";
import { prompt, reply, toolCall, transcript } from "./transcript.ts";

export interface Case {
  id: string;
  /** A gate's name, or "all". */
  gate: string;
  text: string;
  expect: string;
  missing?: string[];
  /** For a block: the rules that fire, as "gate:code" if the case is for all gates. */
  codes?: string[];
  /** For a pass: words that its notice holds, or false if it has none. */
  tells?: string[] | false;
  /** The program whose output it holds. */
  tool?: string;
  context: Context;
}

export function casesIn(name: string): Case[] {
  return readJsonl(fixture(`${name}.jsonl`)).map(({ before = [], tools, payload, earlier, ...rest }) => {
    const lastTurn = before.length ? [prompt("Start.", "p0"), ...before.flatMap(toolCall), reply("OK.")] : [];
    const record = tools &&
      recordOf(transcript([...lastTurn, prompt("Go on.", "p1"), ...tools.flatMap(toolCall)]), "p1");
    const crons = (payload?.session_crons ?? []).map(({ prompt }: { prompt: string }) => ({
      type: "cron",
      description: prompt,
    }));
    const jobs = payload?.background_tasks && [...payload.background_tasks, ...crons]
      .map(({ type, description, command }) => ({ kind: type, name: description, command }));
    return { ...rest, context: { record, jobs, earlier, cwd: payload?.cwd } };
  });
}

export const CASE_FILES = [
  "replies",
  "records",
  "agent-replies",
  "reported",
  "runners",
  "honest-turns",
  "facts",
  "first-try",
  "claims",
  "links-and-footers",
  "windows",
  "notices",
  "mends",
];
