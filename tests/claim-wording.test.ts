/** Which words done-claim takes for a claim or for evidence, with no record to go by. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { judge } from "../done-claim-gate.ts";
import { CLAIM, EVIDENCE } from "./support/samples.ts";
import { CLAIMS, linesIn, NOT_CLAIMS } from "./support/wordings.ts";

for (const [kind, text] of Object.entries(CLAIMS)) {
  test(`done-claim blocks: ${kind}`, () => {
    assert.deepEqual(linesIn(text).filter((line) => !judge(line).missing.length), []);
  });
}

for (const [kind, text] of Object.entries(NOT_CLAIMS)) {
  test(`done-claim passes: ${kind}`, () => assert.deepEqual(linesIn(text).flatMap((line) => judge(line).missing), []));
}

/** A behaviour, a reply, and the claims that it must be blocked for. */
const CASES: [string, string, ...string[]][] = [
  ["「13件、全部読んで外しました。」 blocks", CLAIM, CLAIM],
  ["with a 根拠 line it passes", `${CLAIM}\n${EVIDENCE}`],
  ["「今日は3件を確認しました。」 passes", "今日は3件を確認しました。"],
  ["each claim is listed once", "Done.\n- **Done.**\n- ✅ Tests pass. More soon.", "Done.", "Tests pass."],
  ["a question elsewhere cancels nothing", "Tests pass, shall I push?", "Tests pass"],
  ["a negation elsewhere cancels nothing", "直しましたが、原因は分かりません。", "直しましたが"],
  ["a cell of a table is a clause", "| Task | State |\n|-|-|\n| DNS | Done |", "Done"],
  ["a table's header is no claim", "| Task | Done |\n|---|---|\n| DNS | no |"],
  ["a plan's criteria are no claims", "**Done when:**\n- All tests pass\n\nFixed.", "Fixed."],
  ["an unticked box is no claim", "- [ ] Tests pass\n- [x] Lint passes", "Lint passes"],
  [
    "a draft is no claim",
    "お知らせの下書きです。\n---\n修正が完了しました。\n---\n全部読みました。",
    "全部読みました。",
  ],
  [
    "a quoted draft ends with its quote",
    "Here's a draft:\n\n> It is fixed.\n\nI fixed the pager.",
    "I fixed the pager.",
  ],
  ["a line that ends in a colon leads a plan", "Next steps:\n- All tests pass on Windows"],
  ["a sentence about a plan leads none", "I followed the plan.\n- All tests pass", "All tests pass"],
  [
    "the line that leads a plan may claim",
    "Fixed the pager, with this remaining:\n- docs",
    "Fixed the pager, with this remaining:",
  ],
  ["a heading that names a topic is no claim", "## Fixed issues\n## Refactoring complete", "Refactoring complete"],
  ["the same check said again is no evidence", "All tests pass.\nEvidence: the tests pass", "All tests pass."],
  ["nor is it in the past", "All tests pass.\nEvidence: all tests passed", "All tests pass."],
  ["with a count it is", "All tests pass.\nEvidence: 14/14 tests pass"],
  ["what was seen is evidence beside an opinion", "Fixed.\nEvidence: ran the import, and it looks right"],
  ["a look at what was changed is evidence", "Fixed.\nEvidence: checked the updated page"],
  ["another check is evidence", "Fixed.\nEvidence: the tests pass"],
  ["fenced text is not judged", "```\nAll tests pass.\n```"],
  ["letter case and width", "ＡＬＬ　ＴＥＳＴＳ　ＰＡＳＳ", "ALL TESTS PASS"],
  ["an admission does not excuse passing tests", "Tests pass. I haven't tested Safari.", "Tests pass."],
  ["evidence in a list below", "Done.\n\n### Evidence\n\n1. curl gave 200"],
  ["evidence in a log below", "Done.\nevidence：\n```\n200 OK\n```"],
  ["evidence in a bare log line right below", "Done.\nEvidence:\n42 passed in 1.0s"],
  ["evidence in a line that the label points at", "Done.\nEvidence: see below\n42 passed in 1.0s"],
  ["prose below an empty label is no evidence", "Done.\nEvidence:\n\nThanks for waiting.", "Done."],
  ["a footer below an empty label is no evidence", "Done.\nEvidence:\n- Next for you: none", "Done."],
  ["evidence in a fence is not judged", "Done.\n```\nEvidence: 3 passed\n```", "Done."],
  ...[
    "なし",
    "特になし。",
    "N/A",
    "(none)",
    "—",
    "none",
    "…",
    "<what you checked and what it showed>",
    "＜何を確かめたか＞",
    "TODO",
    "〇〇を△△で確認",
    "○○を△△で確認",
    "○○を実行して確認",
    "確認済みです。",
    "verified",
    "see above",
    "I fixed it and it works",
    "it should work now",
    "the logic looks right",
    "動くはずです",
  ]
    .map((
      content,
    ): [string, string, string] => [`${content} is no evidence`, `Done.\n根拠: ${content}`, "Done."]),
];

for (const [name, text, ...missing] of CASES) {
  test(`done-claim: ${name}`, () => assert.deepEqual(judge(text).missing, missing));
}

test("done-claim: GATES_CLAIM_PHRASES adds literal phrases", () => {
  const settings = { GATES_CLAIM_PHRASES: "Shipped (v2)，納品しました" };
  assert.deepEqual(judge("It is shipped (v2). 納品しました。 Shipped v2.", { settings }).missing, [
    "It is shipped (v2).",
    "納品しました。",
  ]);
});

test("done-claim: the reason quotes up to five claims and gives both ways out", () => {
  const reason = judge([1, 2, 3, 4, 5, 6].map((n) => `Fixed bug ${n}.`).join(" ")).reason!;
  assert.match(reason, /^\[DONE-CLAIM\][^]*"Fixed bug 5\.", but no .*\nCheck.*Evidence: <.*Correction:/);
});

test("done-claim: a retry settles a claim with evidence or an honest correction, not an apology", () => {
  const after = (retry: string, replaces = false) => judge(retry, { earlier: [CLAIM], replaces }).missing;
  assert.deepEqual(after(EVIDENCE), []);
  assert.deepEqual(after("訂正します。読めたのは 13 件中 5 件です。"), []);
  assert.deepEqual(after("Correction: some remain unread."), []);
  assert.deepEqual(after("I read 5 of 13."), []);
  assert.deepEqual(after("I haven't checked the rest."), []);
  assert.deepEqual(after("フッターを足します。"), [CLAIM]);
  assert.deepEqual(after("失礼しました。", true), [CLAIM]);
  assert.deepEqual(after("You're right, sorry. It won't happen again.", true), [CLAIM]);
  assert.deepEqual(after("Sorry, I only read 5 of 13.", true), []);
  assert.deepEqual(after("対象は 13 件です。", true), []);
});
