/** Seeded property tests. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { test } from "node:test";
import { internals, type Step } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { newFolder, write } from "./support/process.ts";
import { below, pick, some } from "./support/random.ts";
import { CLAIM, fixture, LONG_EN, readJsonl } from "./support/samples.ts";

const REPLIES: string[] = readJsonl(fixture("replies.jsonl")).map(({ text }) => text);
const SCRAPS = [
  ..."`*_|>#[]()\"'「」?:;&\\\n\r\0\ud83d\ue000",
  "```",
  "https://",
  "Evidence:",
  "npm test",
  "git push",
  "<<E\n",
];
const scrap = () => below(2) ? pick(SCRAPS) : pick(REPLIES).slice(below(200)).slice(0, below(60));
const missingIn = (text: string) => gates.map((gate) => gate.judge(text).missing);

test("judge never throws, and gives a reason exactly when it blocks", () => {
  const noise = () => some(12, scrap).join("");
  const step = (): Step => ({
    kind: pick(["prompt", "shell", "shell", "edit", "read", "gap", "other"]),
    status: pick(["ok", "failed", "denied", "running", undefined]),
    text: noise(),
    output: noise(),
  });
  for (let round = 0; round < 1500; round++) {
    const [text, context] = [noise() + pick(["", CLAIM, "\nTests pass."]), {
      record: some(5, step),
      earlier: some(1, noise),
    }];
    for (const { missing, reason } of gates.map((gate) => gate.judge(text, context))) {
      assert.equal(Boolean(reason), missing.length > 0, JSON.stringify(text));
    }
  }
});

test("CRLF, a BOM and trailing spaces change no verdict", () => {
  for (const text of REPLIES) {
    const saved = [text.replace(/\r?\n/g, "\r\n"), `\ufeff${text}`, `${text.replace(/\r?\n/g, " \n")}\n\n`];
    for (const variant of saved) assert.deepEqual(missingIn(variant), missingIn(text), JSON.stringify(variant));
  }
});

test("a fenced block in mid-reply changes no verdict, whatever it holds", () => {
  for (const text of REPLIES) {
    const [fence, indent] = [pick(["``````", "~~~~~~"]), pick(["", "  ", "> "])];
    const block = [fence, ...pick(REPLIES).split("\n"), fence].map((line) => indent + line).join("\n");
    assert.deepEqual(missingIn(`${LONG_EN}\n${block}\n\n${text}`), missingIn(`${LONG_EN}\n\n${text}`), block);
  }
});

test("the backwards reader agrees with a forward read, wherever its chunks end", () => {
  for (let round = 0; round < 12; round++) {
    const rows = some(12, () => ({ text: pick(["a", "全部", "🎉"]).repeat(below(40_000)) }));
    const bytes = Buffer.from(rows.map((row) => JSON.stringify(row) + pick(["\n", "\r\n", "\n\n"])).join(""));
    const lines = [...internals.files.linesBackwards(write(join(newFolder(), "lines"), bytes), 0, bytes.length)]
      .reverse();
    assert.deepEqual(lines.map(({ json }) => json), rows);
    assert.deepEqual(lines.map(({ start, end }) => JSON.parse(bytes.toString("utf8", start, end))), rows);
  }
});
