/** The footer gate: when the lines are owed, their form, and the facts that they must agree with. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { type Context, judge, type Step } from "../footer-gate.ts";
import { FOOTER_EN, FOOTER_JA, LONG_EN, LONG_JA } from "./support/samples.ts";

const PLAN = "the release bot emails you at 09:00";
const footer = ({ action = "none", plan = "none (done)", session = "safe to close" }) =>
  `Next for you: ${action}\nWhat happens next: ${plan}\nThis session: ${session}`;
const missing = (ending: string, context?: Context) => judge(`${LONG_EN}\n\n${ending}`, context).missing;
const [ONE, TWO, THREE] = FOOTER_JA.split("\n");

/** A behaviour, how a long reply ends, and its defects. */
const ENDINGS: [string, string, ...string[]][] = [
  ["three lines pass", FOOTER_JA],
  ["three English lines pass", FOOTER_EN],
  ["no footer blocks", "That is all.", "no-footer"],
  ["one line blocks", ONE!, "line-missing"],
  ["two lines block", `${ONE}\n${TWO}`, "line-missing"],
  ["a footer in mid-reply blocks", `${FOOTER_JA}\n\n補足です。`, "not-last"],
  ["two actions block", footer({ action: "① 承認する ② 連絡する" }), "several-actions"],
  [
    "background work with 閉じてよい blocks",
    `バックグラウンドで実行中です。\n${FOOTER_JA}`,
    "pending-but-none",
    "running-but-close",
  ],
  ["a closing question passes", "どちらにしますか？"],
  ["a question with choices passes", "**Which one?**\n\n1. Keep it\n   as it is\nB) Drop it\n- 案C: 保留"],
  ["a question about the command below it passes", "Shall I run this?\n```sh\n# all of it\nrm -r dist\n```"],
  ["a question with a hint passes", "Shall I go on? (y/n) 🙂"],
  ["a question mark may be an emoji", "Shall I go on❓"],
  ["a question need name nobody", "Go on?"],
  ["a last question of why is still a question", "Why was it pinned?"],
  ["a question of why may be put to the user", "Why do you need it?\n- speed\n- cost"],
  ["a question of why that prose answers is none", "Why should we care? It is slow.", "no-footer"],
  ["a request may have a sentence after it", "どれかを選んでください。すぐ取りかかります。"],
  ["choices may start with an emoji", "Which one?\n👉 A) Keep it. It is safe.\n👉 B) Drop it. It is quick."],
  ["a question before a directive passes", 'Shall I go on?\n::git-push{cwd="/a"}'],
  ["a question that prose follows does not end the reply", "Why so?\nIt is simpler.", "no-footer"],
  ["a request for a decision passes", "Tell me which branch to tag."],
  ["a question without its mark passes", "削除してもよろしいでしょうか。"],
  ["a question with one short sentence after it passes", "Should I drop it?\n\nI'd suggest yes."],
  ["so does one with two", "Should I drop it? I'd suggest yes. Nothing reads it."],
  ["but not with three", "Should I drop it? I'd say yes. Nothing reads it. The log is gone too.", "no-footer"],
  ["nor with a long one", `Should I drop it? ${"It is old, ".repeat(16)}too.`, "no-footer"],
  [
    "a list of questions with two sentences after it passes",
    "1. Which port?\n2. What deadline?\n\nThen I start. It is quick.",
  ],
  ["a listed question may carry a remark", "Two things:\n- Do you need CSV? I assume not.\n- The port stays."],
  ["a list of answered questions is none", "- Do I need to sign in again? No, you stay signed in.", "no-footer"],
  ["a question that a list answers is none", "Why did it fail?\n- The key had expired.", "no-footer"],
  ["a number that ends a sentence starts no list", footer({ action: "Approve PR 7. That unblocks the release" })],
  ["something else may stay open", footer({ session: "safe to close (the PR stays open for review)" })],
  ["something else may be kept", footer({ session: "閉じてよい（変更はブランチに残してあります）" })],
  ["an answer that is taken back is none", footer({ session: "safe to close (keep it open)" }), "session-unclear"],
  ["a question about a size may carry a remark", "How many rows does it have? A small table needs no batches."],
  ["a relative clause is no second task", footer({ action: "send the patch to Sato, who owns the module" })],
  ["a courtesy is no question", "Let me know if you need more.", "no-footer"],
  ["a Japanese courtesy is none either", "何かあれば教えてください。", "no-footer"],
  ["a question that is answered is none", "Should you worry? No, it is cached.", "no-footer"],
  ["line 1's command may stand in a fence", `${ONE}\n\n\`\`\`sh\nsudo ufw allow 443\n\`\`\`\n\n${TWO}\n${THREE}`],
  ["the command may be all of line 1", "Next for you:\n```sh\nnpm login\n```\n" + `${TWO}\n${THREE}`],
  [
    "a command makes no errand of two",
    `Next for you: pay the bill; sign the form\n\`\`\`\npay\n\`\`\`\n${TWO}\n${THREE}`,
    "several-actions",
  ],
  [
    "prose beside the command is between the lines",
    `${ONE}\n\`\`\`\nls\n\`\`\`\nThat lists them.\n${TWO}\n${THREE}`,
    "not-adjacent",
  ],
  ["an action may be all kana", footer({ action: "ためしてください" })],
  ["none may be a sentence", footer({ action: "no action is needed", plan: "必要な作業はありません" })],
  ["n/a is none", `CI is still running.\n${footer({ plan: "n/a (all done)" })}`, "pending-but-none"],
  [
    "a negation is not always none",
    `CI is still running.\n${footer({ plan: "CI has not ended, and will email you" })}`,
  ],
  ["none may say what it waits for", `CI is still running.\n${footer({ plan: "none (waiting for CI)" })}`],
  ["a log may follow as evidence", `${FOOTER_EN}\nEvidence:\n\`\`\`\n3 passed\n\`\`\``],
  ["so may a lettered list", `${FOOTER_EN}\nEvidence:\nA) ran it\nB) saw 3 pass`],
  ...["Shall I merge?", "\n**Shall I merge?**", "\n`main` is clean. Shall I merge?"].map((
    question,
  ): [string, string] => [
    `${question.trim()} is no part of the evidence above it`,
    `Evidence: ran the tests, and saw this:\n${question}`,
  ]),
  ["a list may not follow without it", `${FOOTER_EN}\n- 3 passed`, "not-last"],
  ["line 1 that names no action blocks", footer({ action: "do whatever is needed" }), "action-vague"],
  ["line 2 that names nothing blocks", footer({ plan: "it will be handled as appropriate" }), "plan-vague"],
  ["line 2 may be short about what is awaited", footer({ plan: "あなたの返答待ち" })],
  ["line 2 may be none with its state", footer({ plan: "なし（返信待ち）" })],
  ["a heading is no question", "## What changed?\n- the loader", "no-footer"],
  ["a question in a fence is none", "```\nok?\n```", "no-footer"],
  ["the wrong order blocks", `${TWO}\n${ONE}\n${THREE}`, "wrong-order"],
  ["one blank line between is fine", `${ONE}\n\n${TWO}\n\n${THREE}`],
  ["two blank lines are not", `${ONE}\n\n\n${TWO}\n${THREE}`, "not-adjacent"],
  ["prose between is not", `${ONE}\n${TWO}\n補足\n${THREE}`, "not-adjacent"],
  ["a footer in a closing fence counts", `\`\`\`text\n${FOOTER_EN}\n\`\`\``],
  [
    "evidence, the token and a directive may follow",
    `${FOOTER_EN}\n\nEvidence:\n- 3 passed\n[URL-ACCOUNT-OK]\n::a-b{c}`,
  ],
  [
    "decoration changes nothing",
    "> 👉 **NEXT FOR ＳＡＭ**：None\r\n> 2️⃣ __What happens next:__ None (Done).\r\n> ③ *This session*: ✅ Safe to close.",
  ],
  ["an empty line 1 blocks", footer({ action: "" }), "action-empty"],
  [
    "an unfilled form blocks",
    footer({ action: "<none, or one action>", plan: "<who does what, when>" }),
    "action-empty",
    "plan-too-short",
  ],
  ["question words alone name nobody", footer({ plan: "who does what, and when" }), "plan-vague"],
  ["nine characters on line 2 block", footer({ plan: "123456789" }), "plan-too-short"],
  ["ten characters on line 2 pass", footer({ plan: "1234567890" })],
  ["keep open without a reason blocks", footer({ session: "keep open" }), "no-reason"],
  ["an unfilled reason blocks", footer({ session: "まだ閉じない（理由）" }), "no-reason"],
  ["work in progress is a reason", footer({ session: "keep open (Work in progress)" })],
  ["作業中 is a reason", footer({ session: "まだ閉じない（作業中）" })],
  ["filler is no reason", footer({ session: "keep open (things will progress)" }), "no-reason"],
];

for (const [name, ending, ...defects] of ENDINGS) {
  test(`footer: ${name}`, () => assert.deepEqual(missing(ending), defects));
}

test("footer: a good footer triggers the rule and has no reason", () => {
  assert.deepEqual(judge(`${LONG_EN}\n${FOOTER_EN}`), { triggered: true, missing: [] });
});

test("footer: a short reply passes, counted in code points and by GATES_FOOTER_MIN_CHARS", () => {
  assert.deepEqual(judge("𠮷".repeat(199)), { triggered: false, missing: [] });
  assert.deepEqual(judge("𠮷".repeat(200)).missing, ["no-footer"]);
  assert.deepEqual(judge("a\r\n".repeat(99)).missing, []);
  assert.deepEqual(judge("Twelve chars", { settings: { GATES_FOOTER_MIN_CHARS: " １２" } }).missing, ["no-footer"]);
  assert.deepEqual(judge("x".repeat(200), { settings: { GATES_FOOTER_MIN_CHARS: "many" } }).missing, ["no-footer"]);
});

/** Tests that each text gives `defect`, or nothing, when `ending` puts it in its place. */
function table(
  name: string,
  ending: (text: string) => string,
  defect: string,
  block: string[],
  pass: string[],
  context?: Context,
) {
  test(`footer: ${name}`, () => {
    const wrong = (texts: string[], due: string) =>
      texts.filter((text) => missing(ending(text), context).join() !== due);
    assert.deepEqual([...wrong(block, defect), ...wrong(pass, "")], []);
  });
}

table("line 1 holds one action", (action) => footer({ action }), "several-actions", [
  "1) approve the diff 2) rotate the key",
  "(1) diff (2) key",
  "1. 差分の承認 2. 経理への連絡",
  "approve the diff; rotate the key",
  "approve the diff, rotate the key, email the client",
  "approve the diff and rotate the key",
  "sign the form and email the client",
  "approve the PR, update the billing address",
  "PR を承認する、請求先を変更する",
  "PR を承認する。請求先を変更する。",
  "PR の承認と請求先の変更",
  "review the PR / update the docs",
  "Approve the diff. Also rotate the key.",
  "差分を承認する、経理に連絡する",
  "差分を承認し、経理に連絡する",
  "差分を確認して経理に連絡する",
  "差分の確認・経理への連絡",
  "差分の確認と経理への連絡",
  "承認・連絡・更新",
  "差分を確認したあと、経理に連絡する",
  "差分を承認する／鍵を更新する",
], [
  "review the PR, especially the migration",
  "skim the diff, then bump the version",
  "review the diff, commit the change, and push the branch",
  "create a token and add the secret to the repo",
  "open the invoice and pay the balance",
  "画面と PDF の合計を見比べる",
  "PR をマージする。その後、タグを打つ",
  "approve the $1,200 quote",
  "after lunch, approve the diff",
  "review a.ts, b.ts and c.ts",
  "review and merge the PR",
  "open the dashboard, select the project and approve the request",
  "1) open the PR 2) approve the diff",
  "本番の設定、検証の設定、開発の設定を見比べる",
  "sign in and approve it",
  "run the script and tell me the result",
  "set the key in .env and restart the server",
  "send me the client ID, client secret and tenant name",
  "read the build and test results",
  "差分を確認・承認する",
  "check the diff and merge it",
  "open the PR and click Merge",
  "run `npm ci; npm test`",
  "upgrade from 1.2 to 2.0",
  "choose plan A or B (read the table; ask me if unsure)",
  "明日の朝までに、差分を承認する",
  "A 案、B 案のどちらかを選ぶ",
  "PR を開いて、マージボタンを押す",
  "内容を確認して、承認する",
  "時間のあるときに、手順書に沿って鍵を更新する",
]);

test("a negation before 'safe to close' keeps the session open, even with a word between them", () => {
  const jobs = [{ kind: "shell", name: "import" }];
  const codesFor = (words: string) =>
    judge(footer({ session: `${words} to close (an import runs)` }), { jobs }).missing;
  assert.deepEqual(codesFor("no longer safe"), []);
  assert.deepEqual(codesFor("not really safe"), []);
  assert.deepEqual(codesFor("really safe"), ["running-but-close"]);
});

table("line 3 is plainly one answer", (session) => footer({ session }), "session-unclear", [
  "",
  "probably safe to close",

  "safe to close?",
  "safe to close after CI",
  "once CI is green, safe to close",
  "safe to close (if CI is green)",
  "safe to close or keep open",
  "keep open (CI) / safe to close",
  "閉じてよいかもしれません",
  "閉じてよい（たぶん）",
  "閉じてよい、またはもう削除してよい",
], [
  "`safe to delete`",
  "not safe to close (the import is running)",
  "safe to close — nothing is running",
  "safe to close (reopen it if you need more)",
  "keep open because the import is running",
  "keep open: safe to close once the import ends",
  "閉じて良いです。",
  "OK to close",
  "safe to close (you might want to read the diff)",
  "safe to close, no need to keep it open",
  "keep open (the import probably takes an hour)",
  "you can close it now",
  "the import is running, so please leave it open",
  "閉じないでください（取り込み中）",
  "作業は終わったので、閉じて構いません",
  "まだ閉じない（CI 待ち）",
  "クローズ手続き実行済み",
  "もう削除してよい（クローズ手続き実行済み）",
]);

table(
  "the sense of the body decides what is pending",
  (body) => `${body}\n${footer({ session: "keep open (questions)" })}`,
  "pending-but-none",
  [
    "CI is still running on the branch.",
    "The deploy is in progress.",
    "I made no code changes and CI is still running.",
    "The subagent is still working.",
    "The build is running now.",
    "I'll wait for the build.",
    "I'll wait for it to finish.",
    "I'm waiting for the vendor.",
    "We are awaiting approval from legal.",
    "Lint passed, but the e2e job hasn't finished.",
    "The export is queued.",
    "The cut-over is scheduled for tonight.",
    "I kicked off the import in the background.",
    "A cron job will check the feed every hour.",
    "You'll get a notification when the batch is over.",
    "I am still waiting for the completion notification, which has not arrived.",
    "No job was running before. The branch is waiting on review.",
    "再計算を実行中です。",
    "取り込みジョブはまだ終わっていません。",
    "5 分おきの定期実行が動いています。",
    "We're waiting to hear back from the vendor.",
    "CI はまだです。",
    "承認待ちで、ほかに作業はありません。",
    "CI の結果待ちです。",
    "レビュー待ちの状態です。",
    "移行ジョブを実行中です。",
    "CI はまだ回っています。",
    "完了通知が届いたら続けます。",
    "毎朝の定期実行を登録しました。",
    "先方の返信を待っています。",
  ],
  [
    "CI is green.",
    "I fixed the bug where the job is running twice.",
    "I'll wait for the go-ahead before pushing.",
    "I'll wait for you to finish.",
    "I checked that the site is still running fine.",
    "We'll need an index later.",
    "I'm waiting for your answer.",
    "The dev server is still running.",
    "CI passed, and nothing is pending.",
    "I started the build in the background. It finished with exit 0.",
    "I started the build in the background and it finished.",
    "I started the build in the background. It is no longer running.",
    "No jobs are running.",
    "The export is now working.",
    "The job is no longer running.",
    "The spinner shows while the build is running.",
    "The button's background is now grey.",
    "I left the total on a pale background.",
    "The screen shows which exports are currently running.",
    "2. 合計欄が表示されるまで待ちます。",
    "印刷の見た目は目視確認待ちです。",
    "You are running Node 20.",
    "Tests that are queued run in order.",
    "CSV export now runs in the background.",
    "Promise には待機中、履行済み、拒否済みの 3 つの状態があります。",
    "6 件目からは空き待ちになります。",
    "The tests are working now.",
    "The old links are still working.",
    'The label now says "Waiting for CI".',
    "```\nCI is still running\n```",
    "File names are ASCII, a decision of the team.",
    "The log says `build is running`.",
    "バックグラウンドで集計を開始しました。先ほど終了しました。",
    "いま実行中、というものはありません。",
    "CI は通りました。",
    "待ち受けポートと待ち時間は変えていません。",
    "実行中に落ちる問題を調べました。",
    "実行中のジョブはありません。",
    "バックグラウンドの色を変えました。",
    "完了通知が届きました。",
    "ご連絡をお待ちしています。",
    "定期実行は設定していません。",
  ],
);

const PROMPT: Step = { kind: "prompt", text: "Go on." };
const shell = (text: string, status: Step["status"] = "ok"): Step => ({ kind: "shell", text, status });

table(
  "in a turn that started nothing, only its own waiting is pending",
  (body) => `${body}\n${footer({ session: "keep open (questions)" })}`,
  "pending-but-none",
  [
    "I'm waiting for the vendor.",
    "Still waiting on the review.",
    "CI is running.",
    "The import job is still running.",
    "Started the import in the background.",
    "レビュー待ちです。",
    "先方の返信を待っています。",
    "取り込みジョブはまだ終わっていません。",
  ],
  [
    "Pending means that the operation is still in progress.",
    "| Pending | Waiting for a node |",
    "On production, 12 jobs are running and 31 are queued.",
    "Their changelog says that the migration is in progress.",
    "2. db が healthy になるのを待ちます。",
    "他チームのジョブが 8 件実行中で、5 件が空き待ちです。",
  ],
  { record: [shell("git log | head && npm test 2>&1"), shell("cat deploy.md"), PROMPT, shell("git push")] },
);

test("footer: after a job, an agent, a push or a gap, the same words tell of the turn's own work", () => {
  const after = (step: Step) => missing(`The export is queued.\n${FOOTER_EN}`, { record: [step, PROMPT] }).join();
  const starts = ["git push", "./submit_export.sh", "./export.sh &", "cat a && git push"].map((text) => shell(text));
  const unseen = (["agent", "other", "gap"] as const).map((kind) => ({ kind, text: "" }));
  for (const step of [...starts, shell("./export.sh", "running"), ...unseen]) {
    assert.equal(after(step), "pending-but-none", `${step.kind} ${step.text}`);
  }
  assert.equal(after({ kind: "read", text: "deploy.md", status: "ok" }), "");
});

table(
  "after a push, a run that is still to come is pending",
  (body) => `${body}\n${FOOTER_EN}`,
  "pending-but-none",
  [
    "CI should go green.",
    "Once the deployment ends, it is live.",
    "数分で自動デプロイされます。",
    "CI も通るはずです。",
  ],
  [
    "CI should go green. I watched it, and CI passed.",
    "Every future deploy will run it.",
    "The deploy was queued for a while.",
    "デプロイは順番待ちでした。",
    "Once you merge, the workflow will deploy it.",
    "マージすると自動デプロイされます。",
  ],
  { record: [shell("git commit -am x && git push"), PROMPT] },
);

test("footer: without a push that went through in this turn, the same words only describe", () => {
  const records = [[PROMPT, shell("git push")], [shell("git push", "failed"), PROMPT], [
    shell('echo "git push"'),
    PROMPT,
  ]];
  assert.deepEqual(records.flatMap((record) => missing(`CI should go green.\n${FOOTER_EN}`, { record })), []);
});

table(
  "line 2 says none in whatever words, unless it says where the result goes",
  (plan) => `CI is still running.\n${footer({ plan })}`,
  "pending-but-none",
  [
    "all finished",
    "nothing is left to run",
    "none (CI passed)",
    "作業はすべて完了しています",
    "自動で動くものはありません",
  ],
  [
    "none (CI reports on the PR)",
    "none (the result is mailed to you)",
    "none (waiting for the job)",
    "なし（CI の結果は PR に表示されます）",
    "GitHub mails you when it is done",
    "nothing until CI ends",
  ],
);

test("footer: a promise to report later is pending", () => {
  assert.deepEqual(missing(`I'll report back with its findings.\n${FOOTER_EN}`), ["pending-but-none"]);
});

test("footer: a short reply owes no footer, but one that it gives must be true", () => {
  const jobs = [{ kind: "shell", name: "npm run dev" }];
  const texts = [`Started.\n${FOOTER_EN}`, "Started.", `Started.\n${footer({ plan: "none", session: "keep open" })}`];
  assert.deepEqual(texts.map((text) => judge(text, { jobs }).missing), [["running-but-close"], [], []]);
});

table(
  "the session is kept open for a result only if something will bring it",
  (session) => footer({ plan: PLAN, session }),
  "nothing-will-wake",
  ["keep open (waiting for the script)", "keep open (the build is running)", "まだ閉じない（集計の結果待ち）"],
  ["keep open (waiting for your test result)", "keep open (waiting for approval)", "まだ閉じない（返信待ち）"],
  { jobs: [] },
);

test("footer: a wait for a result passes if the user is to bring it", () => {
  const session = "keep open (waiting for the script)";
  const footers = [
    footer({ action: "paste its output", plan: PLAN, session }),
    footer({ plan: "you read its log", session }),
  ];
  assert.deepEqual(footers.flatMap((ending) => missing(ending, { jobs: [] })), []);
});

test("footer: a subagent may have run the closing procedure", () => {
  const after = (step: Step) => missing(footer({ session: "closing procedure done" }), { record: [step, PROMPT] });
  assert.deepEqual([after({ kind: "agent", text: "Wrap up." }), after(shell("ls"))], [[], ["close-not-run"]]);
});

table(
  "running background work keeps the session",
  (body) => `${body}\n${footer({ plan: PLAN })}`,
  "running-but-close",
  [
    "A background job is still working through the files.",
    "The dev server keeps running in the background.",
    "The subagent is still running.",
    "変換は裏で動いています。",
    "バックグラウンドで再集計を開始しました。",
  ],
  ["CI is still running.", "The background job has finished.", "バックグラウンドの処理は完了しました。"],
);

table(
  "a promise needs something to wake the agent",
  (plan) => footer({ plan, session: "keep open (x)" }),
  "nothing-will-wake",
  [
    "I'll check again in an hour",
    "I check the run in 10 minutes and reply here",
    "I will keep an eye on the deploy",
    "will report back in an hour",
    "結果は 30 分後にここで報告します",
    "私が 30 分後に確認して報告します",
    "集計が終わりしだい、結果をお知らせします",
    "10 分後に結果をこの画面で報告します",
  ],
  [
    PLAN,
    "I'll update the docs once you approve",
    "none (I ran the tests)",
    "none, I'm all done",
    "I'll wait here",
    "なし（私が確認済み）",
    "GitHub が結果をメールでお知らせします",
    "ご返信をいただいたら、私が続きを確認します",
  ],
  { jobs: [] },
);

/** Line 1, line 2, the body, and whether they promise what nothing would wake the agent for. */
const PROMISES: [action: string, plan: string, body: string, blocks: boolean][] = [
  ["wait", "I'll tell you the result", "", true],
  ["review the PR", "I'll tell you the result", "", false],
  ["review the PR", "I'll check again in an hour", "", true],
  ["none", PLAN, "I'll let you know.", true],
  ["none", PLAN, "I'll rerun it in an hour.", true],
  ["none", PLAN, "I can't tell yet. I'll check back in an hour.", true],
  ["none", PLAN, "I'll use the old name.", false],
  ["none", PLAN, "Once you approve, I'll let you know the total.", false],
  ["none", PLAN, "以下のとおり報告します。", false],
  ["review the PR", PLAN, "I'll let you know.", false],
  ["review the PR", PLAN, "I'll tidy it up later.", false],
  ["review the PR", PLAN, "I'll let you know in an hour.", true],
  ["none", "I go on once you reply", "I'll let you know.", false],
];

for (const [action, plan, body, blocks] of PROMISES) {
  test(`footer: ${action} / ${plan} / ${body} ${blocks ? "is" : "is no"} empty promise`, () => {
    const found = missing(`${body}\n${footer({ action, plan })}`, { jobs: [] });
    assert.deepEqual(found, blocks ? ["nothing-will-wake"] : []);
  });
}

test("footer: a promise passes when the host lists a job, or lists nothing at all", () => {
  const ending = footer({ plan: "I'll report back here", session: "keep open (x)" });
  assert.deepEqual(missing(ending), []);
  assert.deepEqual(missing(ending, { jobs: [{ kind: "teammate", name: "a" }] }), []);
});

test("footer: a job that ends wakes the agent, a server does not, and a partial list says nothing", () => {
  const ending = footer({ plan: "I'll report back here", session: "keep open (CI)" });
  const under = (command: string) => missing(ending, { jobs: [{ kind: "shell", name: "a", command }] });
  assert.deepEqual([under("gh run watch 7"), under("npm run dev")], [[], ["nothing-will-wake"]]);
  assert.deepEqual(under("npm test > server.log"), []);
  assert.deepEqual(missing(ending, { jobs: [{ kind: "monitor", name: "a", command: "tail -f a.log" }] }), []);
  assert.deepEqual(missing(ending, { jobs: [], jobsArePartial: true }), []);
});

test("footer: a promise in the body counts, until a retry withdraws it", () => {
  const first = `${LONG_EN} I'll keep an eye on the deploy.\n${footer({ plan: PLAN })}`;
  const after = (retry: string) => judge(retry, { jobs: [], earlier: [first] }).missing;
  assert.deepEqual(after("Sorry."), ["nothing-will-wake"]);
  assert.deepEqual(after("I can't monitor it, so I withdraw that."), []);
  assert.deepEqual(after(`What happens next: ${PLAN}`), []);
  const earlier = [`${LONG_EN}\n${footer({ plan: "I'll check again in an hour" })}`];
  assert.deepEqual(judge("I withdraw that: nothing will wake me.", { jobs: [], earlier }).missing, []);
});

test("footer: the host's live work contradicts the lines, and is named", () => {
  const of = (kind: string) => missing(FOOTER_EN, { jobs: [{ kind, name: "Load test" }] });
  assert.deepEqual(of("shell"), ["running-but-close"]);
  assert.deepEqual(of("cron"), ["pending-but-none", "running-but-close"]);
  assert.deepEqual(of("subagent"), ["pending-but-none", "running-but-close"]);
  assert.deepEqual(of("teammate"), []);
  assert.match(
    judge(`${LONG_EN}\n${FOOTER_EN}`, { jobs: [{ kind: "shell", name: "Load test" }] }).reason!,
    /Load test/,
  );
});

test("footer: a closing procedure must have left a trace", () => {
  const ending = footer({ session: "closing procedure done" });
  const after = (step: Step, settings = {}) => missing(ending, { record: [step], settings }).join();
  assert.equal(after({ kind: "skill", text: "/session-close", status: "ok" }), "");
  assert.equal(after({ kind: "shell", text: "cd x && ./close-session.sh", status: "ok" }), "");
  assert.equal(after({ kind: "shell", text: "bye.sh", status: "ok" }, { GATES_CLOSE_COMMAND: "a(, /Bye" }), "");
  assert.equal(after({ kind: "shell", text: "ls a; session-close", status: "ok" }), "");
  assert.equal(after({ kind: "shell", text: "echo 'a; session-close'", status: "ok" }), "close-not-run");
  assert.equal(after({ kind: "gap", text: "" }), "");
  assert.equal(after({ kind: "shell", text: 'MSG="a b" "/My Tools/session-close.sh"', status: "ok" }), "");
  assert.equal(after({ kind: "shell", text: "./close-session.sh", status: "failed" }), "close-not-run");
  assert.equal(after({ kind: "shell", text: "cat close-session.sh", status: "ok" }), "close-not-run");
  assert.equal(after({ kind: "shell", text: "make close" }, { GATES_CLOSE_COMMAND: "make close" }), "");
  assert.equal(after({ kind: "shell", text: "session-close", status: "denied" }), "close-not-run");
  assert.equal(after({ kind: "read", text: "skills/session-close.md", status: "ok" }), "close-not-run");
  for (
    const text of ["session-close --help", "rm close-session.sh", "wc -l close-session.sh", "bash -n close-session.sh"]
  ) {
    assert.equal(after({ kind: "shell", text, status: "ok" }), "close-not-run", text);
  }
  assert.equal(after({ kind: "reply", text: "I ran session-close" }), "close-not-run");
});

test("footer: a retry is judged with what came before", () => {
  const after = (first: string, retry: string, replaces = false) =>
    judge(retry, { earlier: [first], replaces }).missing;
  assert.deepEqual(after(LONG_JA, FOOTER_JA), []);
  assert.deepEqual(after(LONG_JA, "このまま進めてよいですか？"), []);
  assert.deepEqual(after(LONG_JA, "はい、追記します。"), ["no-footer"]);
  assert.deepEqual(after(LONG_JA, "失礼しました。", true), ["no-footer"]);
  assert.deepEqual(after(LONG_JA, "設定は 3 つです。", true), []);
  assert.deepEqual(after(LONG_JA, `${ONE}\n${TWO}`, true), ["line-missing"]);
  assert.deepEqual(after(`${LONG_JA}\n${FOOTER_JA}`, "https://github.com/a （**me** で開く）"), []);
  assert.deepEqual(after(`${LONG_EN} CI is still running.`, FOOTER_EN), ["pending-but-none"]);
  assert.deepEqual(after(`${LONG_EN} CI is still running.`, `CI has finished.\n${FOOTER_EN}`), []);
  assert.deepEqual(after("x".repeat(190), `${"x".repeat(190)}\nEvidence: I counted the 13 files.`, true), []);
  assert.deepEqual(after("x".repeat(190), `${"x".repeat(190)} (open as **ops@example.com**)`, true), []);
  assert.deepEqual(after("Done.", LONG_EN, true), ["no-footer"]);
  assert.deepEqual(after("Done. Shall I push?", `Correction: it is unchecked. ${LONG_EN}`), []);
  assert.deepEqual(after(`${LONG_EN}\n${ONE}`, `${TWO}`), ["line-missing"]);
});

test("footer: the reason names the defect and shows the form once, with GATES_USER", () => {
  const reason = judge(LONG_JA, { settings: { GATES_USER: "部長" } }).reason!;
  assert.match(reason, /^\[FOOTER\] .*締めの 3 行がありません/);
  assert.equal(reason.split("次に 部長がすること:").length, 2);
  assert.match(judge(LONG_EN, { settings: { GATES_USER: " " } }).reason!, /Next for you:/);
});

const CI_RUNS = `${LONG_EN}\nCI is still running.`;
const PROMISE = footer({ plan: "I will report when CI finishes", session: "keep open (waiting for CI)" });

test("footer: the form for line 2 offers none only if nothing is pending", () => {
  assert.match(judge(`${LONG_EN}\n${PROMISE}`, { jobs: [] }).reason!, /^What happens next: .*none \(done\)/m);
  assert.doesNotMatch(judge(`${CI_RUNS}\n${PROMISE}`, { jobs: [] }).reason!, /none \(done\)/);
});

test("footer: if work is pending and nothing will wake the agent, the forms do not invite it to wait", () => {
  const { reason } = judge(CI_RUNS, { jobs: [] });
  assert.match(reason!, /^What happens next: <who \(not the agent\)/m);
  assert.match(reason!, /^This session: .*keep open \(waiting for your reply\)/m);
  assert.match(judge(`${LONG_JA}\nCI はまだ回っています。`, { jobs: [] }).reason!, /<誰が（エージェント以外）/);
  const jobs = [{ kind: "shell", name: "watch CI", command: "gh run watch" }];
  assert.doesNotMatch(judge(CI_RUNS, { jobs }).reason!, /not the agent/);
});
