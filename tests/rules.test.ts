/** `rules`: what the agent is told at the start of a session. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import { internals } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { LINK, LONG_EN } from "./support/samples.ts";

const COMMAND = "node --experimental-strip-types /home/someone/.claude/hooks/stop-gates/run-gates.ts";

for (const GATES_LANG of ["en", "ja"]) {
  const rulesWith = (settings = {}, context = {}) =>
    internals.judging.rulesOf(gates, { GATES_LANG, ...settings }, context);

  test(`${GATES_LANG}: the rules fit in 3,400 bytes, with the labels and forms of both languages`, () => {
    const rules = rulesWith({}, { command: COMMAND });
    const forms = [
      "Next for you:",
      "このセッション:",
      "safe to delete",
      "もう削除してよい",
      "Evidence:",
      "根拠:",
      "(public)",
    ];
    assert.ok(Buffer.byteLength(rules) <= 3400, `${Buffer.byteLength(rules)} bytes`);
    assert.deepEqual(forms.filter((form) => !rules.includes(form)), []);
  });

  test(`${GATES_LANG}: every example in the rules passes`, () => {
    const [links = "", ...footers] = rulesWith().split("```").filter((_, index) => index % 2);
    const notes = links.trim().split(/\s*URL/).slice(1);
    const replies = [
      ...notes.map((note) => `https://github.com/a/b${note.replace("name", "ops")}`),
      ...footers.map((footer) => LONG_EN + footer),
    ];
    assert.equal(replies.length, 8);
    assert.deepEqual(replies.flatMap((reply) => gates.flatMap((gate) => gate.judge(reply).missing)), []);
  });

  test(`${GATES_LANG}: a rule that is off is left out`, () => {
    const codes = [
      "url-account:no-account",
      "footer:nothing-will-wake",
      "footer:plan-too-short",
      "done-claim:silenced",
    ];
    for (const GATES_OFF of codes) {
      assert.ok(rulesWith({ GATES_OFF }).length < rulesWith().length, GATES_OFF);
      assert.doesNotMatch(rulesWith({ GATES_OFF }), new RegExp(GATES_OFF.split(":")[1]!));
    }
  });

  test(`${GATES_LANG}: a rule that needs a setting is stated only with it`, () => {
    const statedBy: [object, RegExp][] = [
      [{ GATES_CLOSE_COMMAND: "wrap-up" }, /closing procedure|クローズ手続き/],
      [{ GATES_EVIDENCE: "always" }, /needs an evidence line|必ず根拠の行/],
      [{ GATES_FOOTER: "after-work" }, /only read|読むだけ/],
      [{ GATES_ACCOUNTS: `${LINK}=ops` }, /only these accounts|このアカウントだけ/],
    ];
    for (const [settings, words] of statedBy) {
      assert.match(rulesWith(settings), words);
      assert.doesNotMatch(rulesWith(), words);
    }
  });
}
