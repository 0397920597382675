/** The tables that `log`, `replay` and `uninstall` print. */
import { internals } from "./cli.ts";

const { printable, MAX_MESSAGE } = internals.text;

/** Columns that line up on a terminal, where a Japanese letter is two wide. The first `labels` are left-aligned. */
export function tableOf(rows: string[][], labels: number): string {
  const widthOf = (text: string) => text.length + text.replace(/[ -\u2e7f]/g, "").length;
  const widths = rows[0]!.map((_, column) => rows.reduce((most, row) => Math.max(most, widthOf(row[column]!)), 0));
  const padded = (cell: string, column: number) => {
    const space = " ".repeat(widths[column]! - widthOf(cell));
    return column < labels ? cell + space : space + cell;
  };
  return rows.map((row) => row.map(padded).join("  ").trimEnd()).join("\n");
}

/** By "gate:code", as GATES_OFF takes it: in how many turns the rule fired. The noisiest comes first. */
export function countsByRule(turns: { gate: string; codes?: string[] }[]): Record<string, number> {
  const counts = new Map<string, number>();
  for (const rule of turns.flatMap(({ gate, codes = [] }) => codes.map((code) => `${gate}:${code}`))) {
    counts.set(rule, (counts.get(rule) ?? 0) + 1);
  }
  return Object.fromEntries([...counts].sort(([, a], [, b]) => b - a));
}

export function bracketed(codes: string[]): string {
  return codes.length ? ` (${printable(codes.join(", "), MAX_MESSAGE)})` : "";
}

/** Empty if no rule fired. */
export function describeRules(heading: string, counts: Record<string, number>): string {
  const rows = Object.entries(counts).map(([rule, count]) => [`  ${printable(rule)}`, `${count}`]);
  return rows.length ? `${heading}\n${tableOf(rows, 1)}` : "";
}
