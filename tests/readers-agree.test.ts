/** The host block's small reader is held against done-claim's full one, on every captured transcript. */
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { internals, recordOf, type Step } from "../done-claim-gate.ts";
import { judge } from "../footer-gate.ts";
import { fixture } from "./support/samples.ts";
import { prompt, toolCall, transcript } from "./support/transcript.ts";

/** The small reader does not see a subagent's steps, or the commands inside one of Codex's scripts. */
const UNSEEN = /subagent|code-mode/;
const TRANSCRIPTS = readdirSync(fixture(""), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".transcript.jsonl"));

const only = (kind: string, record: Iterable<Step>) => [...record].filter((step) => step.kind === kind);
const textsOf = (steps: Step[]) => steps.map(({ text }) => text);

for (const name of TRANSCRIPTS) {
  const full = recordOf(fixture(name));
  const small = internals.transcript.outlineAsRecord(fixture(name));

  test(`${name}: both readers find the same turns and replies`, () => {
    assert.equal(only("prompt", small).length, only("prompt", full).length);
    assert.deepEqual(new Set(textsOf(only("reply", small))), new Set(textsOf(only("reply", full))));
  });
  if (UNSEEN.test(name)) continue;

  test(`${name}: both readers find the same commands, and the same ending of each`, () => {
    const commands = only("shell", small);
    assert.deepEqual(textsOf(commands), textsOf(only("shell", full)));
    for (const [index, { text, status }] of only("shell", full).entries()) {
      if (commands[index]!.status === "running") continue; // it does not follow a job to its end
      assert.equal(commands[index]!.status, status === "denied" ? "failed" : status, text);
    }
  });
}

test("a closing script that failed is not counted as run because Claude Code noted its start", () => {
  const [call, result] = toolCall({ name: "Bash", command: "./session-close.sh", error: true });
  const started = { type: "call-started", name: "Bash", input: { command: "./session-close.sh" }, toolUseId: "1" };
  const record = internals.transcript.outlineAsRecord(transcript([prompt("Go.", "p1"), started, call, result]));
  assert.deepEqual(judge("This session: closing procedure done", { record }).codes, ["close-not-run"]);
});
