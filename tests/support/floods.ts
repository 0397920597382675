/** Replies and transcripts that are as large and as awkward as they come. */
import { appendFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { newFolder, write } from "./process.ts";
import { FOOTER_EN, LINK } from "./samples.ts";
import { jsonl, prompt, toolCall } from "./transcript.ts";

const MEGABYTE = 1 << 20;

export const UNITS = [
  ..." a1.@*_`'\"([|>-?あ「、🎉ﷺ",
  ...[
    "```\n",
    "- ",
    "1. ",
    "a@",
    "a.",
    "**a** ",
    "https://",
    `${LINK}/`,
    `${LINK} `,
    `${LINK} a@example.com `,
    "Account: ",
  ],
  ...[
    "all ",
    "tests ",
    "Done. ",
    "tests pass, ",
    "not fixed ",
    "CI is ",
    "Evidence: ",
    "`npm test` ",
    "Next for ",
    "open as ",
    "saved to `y` a.ts b.ts c.ts ",
    "https://github.com/a/b",
  ],
  ...["全部", "完了しました", "テスト", "すべて", "コミット", "待ち", "根拠:", "次に"],
];

/** A unit repeated to 1 MB: on one line, on many, and numbered so that no two pieces are alike. Then a footer. */
export function floodsOf(unit: string): string[] {
  const fill = (piece: (n: number) => string) => {
    const pieces = [];
    for (let size = 0; size < MEGABYTE; size += pieces.at(-1)!.length) pieces.push(piece(pieces.length));
    return pieces.join("");
  };
  const bodies = [() => unit, () => `${unit}\n`, (n: number) => `${unit}${n} `, (n: number) => `${unit}${n}\n`].map(
    fill,
  );
  return bodies.map((body) => `${body}\n${FOOTER_EN}`);
}

/** A sparse 2 GB file with a gigabyte-long line, then a turn whose tests failed with much output. */
export function hugeTranscript(): string {
  const file = write(join(newFolder(), "huge.jsonl"), "");
  for (const gigabytes of [1, 2]) truncateSync(file, gigabytes * 2 ** 30), appendFileSync(file, "\n");
  const output = `${"x".repeat(10 * MEGABYTE)}\nTests: 2 failed, 2 total`;
  appendFileSync(file, jsonl([prompt("Go.", "p1"), ...toolCall({ name: "Bash", command: "npm test | cat", output })]));
  return file;
}
