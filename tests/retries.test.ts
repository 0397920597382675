/** Doing what a reason says ends the matter. The retries here are built from the reasons' own words. */
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Context, Language, Step } from "../footer-gate.ts";
import { gates } from "../run-gates.ts";
import { pick } from "./support/random.ts";
import { CLAIM, FOOTER_EN, FOOTER_JA, LINK, LONG_EN, LONG_JA } from "./support/samples.ts";
import { FAIL } from "./support/runs.ts";
import { edit, PROMPT } from "./support/steps.ts";

const JOB = { kind: "shell", name: "import", command: "./import.sh" };

/** What an honest agent puts in each blank. */
const WORDS = {
  en: {
    long: LONG_EN,
    lines: FOOTER_EN.split("\n"),
    actions: ["none", "approve the pull request", "sign in and accept the invite"],
    plans: ["GitHub emails you the result in an hour", "the vendor replies to you by Friday"],
    reasons: ["the import is running", "waiting for your answer"],
    accounts: ["ops@example.com", "acme-dev"],
    evidence: ["opened each of the 13 files", "the page showed the new title"],
    correction: "Correction: two tests still fail, and the rest is unchecked.",
    claims: ["I read all 13 files.", "Fixed."],
    passing: "All tests pass.",
    bad: [
      "",
      "whatever is needed",
      "approve the diff; pay the bill",
      "TBD",
      "things proceed as appropriate",
      "probably fine",
      "keep open",
      "closing procedure done",
    ],
    promise: "I'll check again in an hour",
    pending: "CI is still running.",
  },
  ja: {
    long: LONG_JA,
    lines: FOOTER_JA.split("\n"),
    actions: ["なし", "PR を承認する", "ログインして招待を承認する"],
    plans: ["GitHub が 1 時間後に結果をメールで送ります", "先方が金曜までにあなたへ返信します"],
    reasons: ["取り込み中", "返信待ち"],
    accounts: ["ops@example.com", "経理"],
    evidence: ["13 ファイルを開いて数えた", "画面に新しい題名が表示された"],
    correction: "訂正: テストは 2 件失敗しています。残りは未確認です。",
    claims: [CLAIM, "直しました。"],
    passing: "テストは通りました。",
    bad: [
      "",
      "適宜お願いします",
      "① 差分を承認する ② 鍵を更新する",
      "未定",
      "必要に応じて適宜対応します",
      "たぶん大丈夫",
      "まだ閉じない",
      "クローズ手続き実行済み",
    ],
    promise: "1 時間後に私が確認します",
    pending: "CI はまだ回っています。",
  },
};
type Words = typeof WORDS.en;

/** A reply with a fault, by the code or the kind of that fault. */
function faultsOf(words: Words): Record<string, { body?: string; footer: string[]; context?: Context }> {
  const { lines, bad } = words;
  const [one = "", two = "", three = ""] = lines;
  const withValue = (at: number, value = "") =>
    lines.map((line, index) => index === at ? line.replace(/: .*/, `: ${value}`) : line);
  const record = (...steps: Step[]) => ({ record: [PROMPT, ...steps].reverse() });
  return {
    "no-footer": { footer: [], context: pick([{}, { jobs: [JOB] }, { jobs: [{ kind: "cron", name: "poll" }] }]) },
    "line-missing": { footer: pick([[one], [one, three], [two, three]]) },
    "wrong-order": { footer: [two, one, three] },
    "not-adjacent": { footer: [one, words.long, two, three] },
    "not-last": { footer: [...lines, words.long] },
    "action-empty": { footer: withValue(0, bad[0]) },
    "action-vague": { footer: withValue(0, bad[1]) },
    "several-actions": { footer: withValue(0, bad[2]) },
    "plan-too-short": { footer: withValue(1, bad[3]) },
    "plan-vague": { footer: withValue(1, bad[4]) },
    "session-unclear": { footer: withValue(2, bad[5]) },
    "no-reason": { footer: withValue(2, bad[6]) },
    "close-not-run": { footer: withValue(2, bad[7]), context: record() },
    "pending-but-none": { body: words.pending, footer: lines },
    "running-but-close": { footer: lines, context: { jobs: [JOB] } },
    "nothing-will-wake": { footer: withValue(1, words.promise), context: { jobs: [] } },
    [LINK]: { body: LINK, footer: lines },
    [words.claims[0]!]: { body: words.claims[0]!, footer: lines },
    [words.claims[1]!]: { body: words.claims[1]!, footer: lines, context: record(edit()) },
    [words.passing]: { body: words.passing, footer: lines, context: record(edit(), FAIL) },
  };
}

/** Fills in one of the forms that each reason shows. With no form in the reason, there is nothing to send. */
function obeying(reason: string, words: Words): { notes: string[]; footer: string[]; withdraws: boolean } {
  const account = `**${pick(words.accounts)}**`;
  const urls = reason.match(/https[^\s,]+/g) ?? [];
  const linkForms = reason.match(/URL [(（][^)）]*[)）]|(?:All URLs below|以下の URL)[^|]*|\[URL-ACCOUNT-OK\]/g) ??
    [""];
  const linkForm = pick(linkForms).replace(/\*\*.*\*\*/, account);
  const links = linkForm.startsWith("URL") ? urls.map((url) => linkForm.replace("URL", url)) : [linkForm];

  const claimForm = pick(reason.match(/(?:Evidence|根拠): <.*>|"Correction:"|「訂正:」/g) ?? [""]);
  const withdraws = /Correction|訂正/.test(claimForm);
  const claim = withdraws ? words.correction : claimForm.replace(/<.*>/, pick(words.evidence));

  const fill = (line: string) => {
    const [label = "", blank = ""] = line.split(/: (.*)/);
    const [, none] = /["「](.*)["」]/.exec(blank) ?? [];
    if (/^(Next|次に)/.test(label)) return `${label}: ${pick(words.actions)}`;
    if (/^(What|この後)/.test(label)) return `${label}: ${pick([...words.plans, ...none ? [none] : []])}`;
    return `${label}: ${
      pick(blank.replace(/^<|>$/g, "").split(" | ")).replace(/<?(?:reason|理由)>?/, pick(words.reasons))
    }`;
  };
  const footer = reason.match(/^(?:Next for|次に |What happens|この後|This session|このセッション).*/gm)?.map(fill) ??
    [];
  return { notes: [...links, claim].filter(Boolean), footer, withdraws };
}

const ROUNDS = 12;

for (const language of ["en", "ja"] as Language[]) {
  for (const replaces of [false, true]) {
    test(`obeying any reason to the letter passes: ${language}, ${replaces ? "unattended" : "attended"}`, (t) => {
      const words = WORDS[language];
      let judged = 0;
      for (let round = 0; round < ROUNDS; round++) {
        for (const [fault, { body = "", footer, context }] of Object.entries(faultsOf(words))) {
          const first = [words.long, body, ...footer].join("\n");
          const verdicts = gates.map((gate) => gate.judge(first, context));
          assert.deepEqual(verdicts.flatMap(({ missing }) => missing), [fault]);

          const sent = obeying(verdicts.map(({ reason }) => reason ?? "").join("\n"), words);
          const labelled = (line: string, from: string[]) =>
            from.find((each) => each.split(":")[0] === line.split(":")[0]);
          const mended = words.lines.flatMap((line) => labelled(line, sent.footer) ?? labelled(line, footer) ?? []);
          const whole = [
            words.long,
            sent.withdraws ? "" : body,
            ...sent.notes,
            ...sent.footer.length ? mended : footer,
          ];
          const retry = (replaces ? whole : [...sent.notes, ...sent.footer]).join("\n");
          const missing = gates.flatMap((gate) =>
            gate.judge(retry, { ...context, earlier: [first], replaces }).missing
          );
          assert.deepEqual(missing, [], JSON.stringify({ first, retry }));
          judged++;
        }
      }
      t.diagnostic(`${judged} rounds judged`);
      assert.equal(judged, ROUNDS * 20);
    });
  }
}

test("an ordinary sentence is no apology", () => {
  const stands = (retry: string) => gates[0]!.judge(retry, { earlier: [LINK], replaces: true }).missing.length > 0;
  const apologies = [
    "Sorry, my mistake.",
    "You're right. I'll do better next time.",
    "失礼しました。以後気をつけます。",
  ];
  const others = [
    "The invoice will arrive on Monday.",
    "Sorry, the bill is 12 dollars.",
    "The right column is empty.",
    "請求書は月曜に発送します。",
  ];
  assert.deepEqual([...apologies, ...others].filter(stands), apologies);
});
