/** done-claim's verdict on a reply and the steps of its turn. */
import { type Context, judge, type Step } from "../../done-claim-gate.ts";
import { PROMPT } from "./steps.ts";

/** A behaviour, a reply, and what the session did, oldest first. */
export type Turn = [name: string, text: string, ...steps: Step[]];

export const EVIDENCE = "\nEvidence: opened the page and saw the new title";

/** `steps` are oldest first. */
export function verdict(text: string, steps: Step[], context?: Context) {
  return judge(text, { record: [PROMPT, ...steps].reverse(), ...context });
}

/** The rules that fire, or "pass". */
export function codeFor(text: string, steps: Step[], context?: Context): string {
  return verdict(text, steps, context).codes?.join() ?? "pass";
}
