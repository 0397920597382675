/** Builds records for `judge`. */
import type { Step } from "../../done-claim-gate.ts";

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

export function replace(file: string, removed: string, added: string): Step {
  return { kind: "edit", text: file, status: "ok", changes: [{ file, removed, added }] };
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
