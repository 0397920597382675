/** Where a retry takes the place of the answer, it must keep most of that answer. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { internals } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { EVIDENCE, FOOTER_EN, LINK } from "./support/samples.ts";

const ANSWER = "I read all 13 invoices. Together they come to 4,210 dollars. Three were charged to the old project, " +
  "and the one from March appears twice. The largest is for storage, which has doubled since January.";
const ANSWER_JA =
  "請求書 13 件をすべて読みました。合計は 42 万円です。3 件は旧プロジェクトに請求されており、3 月分は重複しています。" +
  "最も高いのはストレージで、1 月から倍増しました。";

const LOSES: [first: string, retry: string][] = [
  [ANSWER, "Correction: I opened 5 of the 13 invoices; 8 remain."],
  [ANSWER, `Here are the closing lines:\n${FOOTER_EN}`],
  [ANSWER, "Evidence:\n- ran `npm test`\n- 14 passed"],
  [ANSWER, `Sorry, I forgot.\n\n---\n\`\`\`text\n${FOOTER_EN}\n\`\`\``],
  [ANSWER, `I read all 13 invoices, every one of them, from the first line to the last.\nEvidence: opened each`],
  [ANSWER_JA, "訂正: 読んだのは 13 件中 5 件です。"],
  [`The bill is 12 dollars: ${LINK}`, "All URLs above open as **ops**."],
  [`請求額は 12 ドルです。${LINK}`, "以下の URL はすべて ops@example.com で開いてください。"],
  [`The bill is 12 dollars: ${LINK}`, "[URL-ACCOUNT-OK]"],
  ["Fixed the login bug.", EVIDENCE],
];
const KEEPS: [first: string, retry: string][] = [
  [
    ANSWER,
    "I opened five invoices. Their sum is $1,900, some went to the wrong project, and March is there two times.",
  ],
  [ANSWER_JA, "読んだのは 5 件です。その合計は 19 万円で、旧プロジェクト宛てのものと重複分が含まれます。"],
  ["I read all 13 invoices and checked every line of each against the ledger.", "I read 5 of 13."],
  ["Done. All 31 tests pass, and the build is green.", "Two tests fail."],
  ["The loader reads three files. ".repeat(9), "The loader reads three files."],
  [`See ${LINK}`, `${LINK} (open as **ops**)`],
  [ANSWER, '{"total": 4210}'],
];

for (const [verb, cases] of Object.entries({ loses: LOSES, keeps: KEEPS })) {
  for (const [first, retry] of cases) {
    test(`${JSON.stringify(retry)} ${verb} the answer`, () => {
      assert.equal(internals.judging.losesAnswer(first, retry, gates), verb === "loses");
    });
  }
}
