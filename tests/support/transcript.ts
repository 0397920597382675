/** Builds Claude Code transcripts. */
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { newFolder, write } from "./process.ts";

export interface Call {
  name: string;
  command?: string;
  file?: string;
  /** How many lines an edit changed. Without it, the size is unknown. */
  lines?: number;
  output?: string;
  error?: boolean;
  background?: boolean;
}

export function row(type: string, content: unknown, more: object = {}) {
  return { type, uuid: randomUUID(), message: { role: type, content }, ...more };
}

export const prompt = (text: string, promptId?: string) => row("user", text, { promptId });
export const reply = (text: string) => row("assistant", [{ type: "text", text }]);
export const feedback = (reason: string) => row("user", `Stop hook feedback:\n${reason}`, { isMeta: true });

export function toolCall({ name, command, file, lines, output = "", error = false, background }: Call) {
  const id = `toolu_${randomUUID()}`;
  const key = { Bash: "command", PowerShell: "command", Glob: "pattern", Skill: "skill", WebFetch: "url" }[name] ??
    "prompt";
  const new_string = lines && Array.from({ length: lines }, (_, n) => `call(${n});`).join("\n");
  const result = { type: "tool_result", tool_use_id: id, content: output, is_error: error };
  return [
    row("assistant", [{ type: "tool_use", id, name, input: { [key]: command, file_path: file, new_string } }]),
    row("user", [result], background ? { toolUseResult: { backgroundTaskId: "b1" } } : {}),
  ];
}

/** A row given as a string is written as it is. */
export function jsonl(rows: unknown[]): string {
  return rows.map((row) => `${typeof row === "string" ? row : JSON.stringify(row)}\n`).join("");
}

export function transcript(rows: unknown[], folder = newFolder()): string {
  return write(join(folder, "transcript.jsonl"), jsonl(rows));
}
