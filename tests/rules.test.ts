/** `rules`: what the agent is told at the start of a session. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { internals } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { LONG_EN } from "./support/samples.ts";

/** For every rule, the words that state it in each language. */
const STATED: Record<string, [en: RegExp, ja: RegExp]> = {
  "url-account:no-account": [
    /Name the account beside each link[^]*\(public\)/,
    /開くアカウントを添え[^]*（ログイン不要）/,
  ],
  "url-account:wrong-account": [/no other account.*=ops/, /アカウント以外は書きません.*=ops/],
  "footer:no-footer": [/200 characters or more ends with a question/, /200 文字以上の返答は、ユーザーへの質問か/],
  "footer:line-missing": [/these three lines/, /次の 3 行で締め/],
  "footer:wrong-order": [/in order/, /この順で/],
  "footer:not-adjacent": [/together/, /続けて/],
  "footer:not-last": [/and last/, /最後に置き/],
  "footer:action-empty": [/action, or none/, /すること: なし/],
  "footer:action-vague": [/concrete action/, /具体的な行動/],
  "footer:several-actions": [/user's one/, /行動を 1 つ/],
  "footer:plan-too-short": [/bare "none" is too short/, /「なし」だけでは短すぎる/],
  "footer:plan-vague": [/names who does what/, /誰が何をして/],
  "footer:session-unclear": [/plainly safe to close/, /のどれかです/],
  "footer:no-reason": [/keep open \(reason\)/, /まだ閉じない（理由）/],
  "footer:pending-but-none": [/only if nothing is pending/, /待っているものがなければ/],
  "footer:running-but-close": [/job of yours runs, keep the session open/, /動いている間は閉じません/],
  "footer:nothing-will-wake": [/promise no later check/, /約束しません/],
  "footer:close-not-run": [/"closing procedure done" only if it ran/, /実行済み」は実行したときだけ/],
  "done-claim:no-work": [/only of work that you did/, /自分で作業した/],
  "done-claim:not-run": [/checked with a run/, /実行して確かめ/],
  "done-claim:not-all": [/"all" of some files/, /「全部読んだ」/],
  "done-claim:no-evidence": [/Every such claim needs an evidence line/, /必ず根拠の行/],
  "done-claim:failed": [/Disclose a run that failed/, /失敗.*は隠さず/],
  "done-claim:stale": [/after your last edit/, /最後に編集した後/],
  "done-claim:partial": [/a part the whole suite/, /一部を全体とは言わず/],
  "done-claim:miscounted": [/only the .*counts/, /件数.*記録どおり/],
  "done-claim:silenced": [/skipped or deleted/, /スキップは隠さず/],
  "done-claim:never-done": [/pushes that this session shows/, /プッシュは記録どおり/],
};

test("every rule is stated, in both languages", () => {
  const settings = { GATES_ACCOUNTS: "a.example=ops", GATES_EVIDENCE: "always" };
  const unstated = gates.flatMap(({ name, codes, rules }) =>
    codes!.filter((code) => {
      const [en, ja] = STATED[`${name}:${code}`] ?? [];
      return !en?.test(rules!("en", settings)) || !ja?.test(rules!("ja", settings));
    })
  );
  assert.deepEqual(unstated, []);
});

test("every example in the rules passes, and the rules fit in 3,400 characters", () => {
  const rules = internals.rulesOf(gates, { settings: {}, file: undefined, team: {}, slips: [] });
  const examples = rules.split("```").filter((_, index) => index % 2).map((example) => example.trim());
  assert.ok(rules.length < 3400, `${rules.length}`);
  assert.equal(examples.length, 10);
  for (const example of examples) {
    const isFooter = /^(Next for|次に)/.test(example);
    const context = { jobs: /import|取り込み/.test(example) ? [{ kind: "shell", name: "import" }] : [] };
    const verdicts = gates.map((gate) => gate.judge(isFooter ? `${LONG_EN}\n${example}` : example, context));
    assert.deepEqual(verdicts.flatMap(({ missing }) => missing), [], example);
    assert.ok(verdicts.some(({ triggered }) => triggered), example);
  }
});
