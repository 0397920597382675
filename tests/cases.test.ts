/** The invented, model-labelled cases in fixtures/: replies alone, and replies with a record or host facts. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { gates } from "../run-gates.ts";
import { recordOf } from "../done-claim-gate.ts";
import { CLAIM_GATE, FOOTER_GATE } from "./support/project.ts";
import { payload, stop } from "./support/process.ts";
import { fixture, readJsonl } from "./support/samples.ts";
import { prompt, reply, toolCall, transcript } from "./support/transcript.ts";

const gateNamed = (name: string) => gates.find((gate) => gate.name === name)!;

for (const { id, gate, text, expect, missing } of readJsonl(fixture("replies.jsonl"))) {
  test(`${id} should ${expect}`, () => {
    const verdict = gateNamed(gate).judge(text);
    assert.equal(verdict.missing.length ? "block" : "pass", expect);
    if (missing) assert.deepEqual(verdict.missing, missing);
  });
}

for (const { id, gate, text, expect, before = [], tools, payload: facts } of readJsonl(fixture("records.jsonl"))) {
  test(`${id} should ${expect}`, async () => {
    const earlier = before.length ? [prompt("Start.", "p0"), ...before.flatMap(toolCall), reply("OK.")] : [];
    const transcript_path = transcript([...earlier, prompt("Go on.", "p1"), ...tools.flatMap(toolCall)]);
    const blocks = facts // host facts come only through a payload
      ? (await stop(gate === "footer" ? FOOTER_GATE : CLAIM_GATE, payload(text, { transcript_path, ...facts }))).reason
      : gateNamed(gate).judge(text, { record: recordOf(transcript_path, "p1") }).reason;
    assert.equal(blocks ? "block" : "pass", expect);
  });
}
