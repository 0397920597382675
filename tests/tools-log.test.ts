/** .tools/log.ts, on state files written by hand. process/log.test.ts has those that real stops leave. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { log } from "../.tools/log.ts";
import { gates } from "../run-gates.ts";
import { newFolder, write } from "./support/process.ts";
import { jsonl } from "./support/transcript.ts";

const NOW = Date.now();
const NO_FOOTER = [{ gate: "footer", missing: ["no-footer"], codes: ["no-footer"] }];
const BLOCK = { turn: "p1", by: "footer", digest: "#a", blocks: true, time: NOW - 3, findings: NO_FOOTER };
const PASS = { ...BLOCK, blocks: false, ends: true, time: NOW - 1, findings: [] };

function reportOn(...sessions: object[][]) {
  const GATES_STATE_DIR = newFolder();
  sessions.forEach((lines, index) => write(join(GATES_STATE_DIR, `s${index}.stops`), jsonl(lines)));
  const { text, code } = log(gates, { GATES_STATE_DIR }, { json: true, strict: true });
  return { ...JSON.parse(text), code };
}

test("a turn counts once, however many copies judged it", () => {
  const byRunner = { by: "url-account,footer,done-claim" };
  const { turns, gates, code } = reportOn([BLOCK, { ...BLOCK, ...byRunner }, PASS, { ...PASS, ...byRunner }]);
  assert.deepEqual([turns, gates.footer.blocked, gates.footer.putRight, code], [1, 1, 1, 0]);
});

test("the same reply that passes after a change of settings is unmet, and another reply is put right", () => {
  const change = { time: NOW - 2, notice: "changed: GATES_FOOTER_MIN_CHARS=9999", switchedOff: [] };
  const outcomesAfter = (digest: string) => reportOn([BLOCK, change, { ...PASS, digest }]).cases[0].outcomes;
  assert.deepEqual(["#a", "#b"].map(outcomesAfter), [["blocked", "unmet"], ["blocked", "putRight"]]);
});

test("the footer's rules are counted in what release 1.1.0 noted, and none in what 1.0.0 did", () => {
  const findings = [{ gate: "footer", missing: ["no-footer"] }, { gate: "done-claim", missing: ["Done."] }];
  const { codes } = reportOn([{ ...BLOCK, findings }], [{ turn: "p1", by: "footer", blocks: true }]);
  assert.deepEqual(codes, { "footer:no-footer": 1 });
});
