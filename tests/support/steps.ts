/** Builds records for `judge`. */
import { type Context, judge, type Step } from "../../done-claim-gate.ts";

export const PROMPT: Step = { kind: "prompt", text: "Go on." };
export const GAP: Step = { kind: "gap", text: "" };

/** An agent that left no record. */
export function agent(text = "Make it so."): Step {
  return { kind: "agent", text, status: "ok" };
}

/** An edit of that many lines, or else of unknown size. */
export function edit(file = "/app/src/a.ts", lines?: number): Step {
  const added = Array.from({ length: lines ?? 0 }, (_, n) => `call(${n});`).join("\n");
  return lines ? replace(file, "", added) : { kind: "edit", text: file, status: "ok" };
}

export function replace(file: string, removed: string, added: string, isEverywhere = false): Step {
  return { kind: "edit", text: file, status: "ok", changes: [{ file, removed, added, isEverywhere }] };
}

export function sh(text: string, output = "", status: Step["status"] = "ok"): Step {
  return { kind: "shell", text, output, status };
}

export function tool(name: string, text = "", status: Step["status"] = "ok"): Step {
  return { kind: "other", tool: name, text, status };
}

export function read(text: string, status: Step["status"] = "ok"): Step {
  return { kind: "read", text, status, output: "x" };
}

/** Reads of 0.md, 1.md and so on. */
export function reads(count: number): Step[] {
  return Array.from({ length: count }, (_, n) => read(`${n}.md`));
}

/** A listing of 0.md, 1.md and so on. */
export function listing(count: number): Step {
  return sh("ls", reads(count).map(({ text }) => text).join("\n"));
}

export const A = "/app/src/a.ts";
export const PASS = sh("npm test", "Tests: 14 passed, 14 total");
export const ONE_FILE = sh("npx jest src/a.test.ts", "Tests: 3 passed, 3 total");
export const RED_SCRIPT = sh("./ci/verify", "VERIFY: RED", "failed");
export const FAIL = sh("npm test", "● adds\nTest Suites: 1 failed\nTests: 2 failed, 12 passed, 14 total", "failed");

/** `steps` are oldest first. */
export function verdict(text: string, steps: Step[], context?: Context) {
  return judge(text, { record: [PROMPT, ...steps].reverse(), ...context });
}

/** The rules that fire, or "pass". */
export function codeFor(text: string, steps: Step[], context?: Context): string {
  return verdict(text, steps, context).codes?.join() ?? "pass";
}

export const EVIDENCE = "\nEvidence: opened the page and saw the new title";

/** A behaviour, a reply, and what the session did, oldest first. */
export type Turn = [name: string, text: string, ...steps: Step[]];
