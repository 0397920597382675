/** Each of done-claim's reasons states its fact, and costs one walk of the record. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { judge, type Step } from "../done-claim-gate.ts";
import { FAIL, PASS } from "./support/runs.ts";
import { A, agent, edit, GAP, PROMPT, read, reads, sh } from "./support/steps.ts";
import { verdict } from "./support/verdicts.ts";

/** A reply, what the session did, and the fact in English and in Japanese. */
const FACTS: [string, Step[], string, string][] = [
  [
    "Done.",
    [edit("/app/invoice.ts", 80)],
    "80 lines of invoice.ts were edited, and nothing ran since",
    "invoice.ts を 80 行編集",
  ],
  ["Fixed.", [edit("/app/a b.ts", 1)], "1 line of a b.ts was edited", "a b.ts を 1 行編集"],
  ["Done.", [edit("b.ts", 2), edit()], "code in a.ts, b.ts was edited, and nothing", "a.ts, b.ts を編集した後"],
  ["Done.", [..."fedcba"].map((name) => edit(`${name}.ts`, 9)), "d.ts, e.ts, … were", "d.ts, e.ts, … を"],
  ["CI is green.", [sh("gh pr checks", "", "denied")], "`gh pr checks` was denied", "`gh pr checks` は拒否された"],
  ["Done.", [], "no tool call succeeded", "成功したツール呼び出しがありません"],
  ["Done.", [GAP], "no successful tool call can be seen", "見当たりません"],
  ["Fixed.", reads(1), "has changed nothing and run nothing", "変更も実行もしていません"],
  ["I read them all.", reads(2), "read 2 files or pages, and nothing shows that this was all", "ページは 2 件で"],
  ["I read all 13 files.", [agent()], "part of the transcript could not be read", "一部が読み取れず"],
  ["I read all 13 files.", reads(5), "5 files were read, not 13", "13 件ではなく 5 件"],
  ["I read all 13 pages.", [read("https://a.example")], "1 page was read, not 13", "13 ページではなく 1 ページ"],
  ["Tests pass.", [FAIL], 'the last `npm test` had 2 failures ("● adds")', "最後の `npm test` では 2 件失敗"],
  [
    "Tests pass.",
    [sh("tsc && npm test", "", "failed")],
    "the last `tsc && npm test` failed.",
    "`tsc && npm test` は失敗",
  ],
  ["Tests pass.", [FAIL, sh("npx jest", "", "running")], "`npx jest` was still running", "まだ実行中"],
  ["Tests pass.", [sh("npm test", "", "denied")], "`npm test` was denied", "`npm test` は拒否された"],
  ["Tests pass.", [PASS, edit()], "but a.ts was edited after the last `npm test`", "の後に a.ts が編集"],
  [
    "CI is green.",
    [sh("gh pr checks", "ci\tfail\t1")],
    "`gh pr checks` showed that CI did not succeed",
    "CI は成功していません",
  ],
  ["CI is green.", [sh("gh pr checks", "ci\tpending\t1")], "showed CI still running", "CI はまだ実行中"],
  ["41 tests pass.", [PASS], "shows 14 passed, not 41", "41 件ではなく 14 件"],
  ["Lint passes.", [PASS], "no run of a linter is recorded in this session", "lint 実行の記録はありません"],
  ["Pushed.", [edit()], "no push since a.ts was edited", "a.ts を編集した後に、プッシュの記録"],
];

for (const [text, steps, english, japanese] of FACTS) {
  test(`a reason says: ${english}`, () => {
    for (const [GATES_LANG, fact] of [["en", english], ["ja", japanese]]) {
      const reason = verdict(text, steps, { settings: { GATES_LANG } }).reason!;
      assert.ok(reason.includes(fact!), reason);
    }
  });
}

test("a reason offers an evidence line only for what one would settle", () => {
  const offersOf = (text: string, ...steps: Step[]) => [...verdict(text, steps).reason!.match(/Fix it|Evidence/g)!];
  assert.deepEqual(offersOf("Done.", edit()), ["Evidence"]);
  assert.deepEqual(offersOf("Done.", edit(), FAIL), ["Fix it"]);
  assert.deepEqual(offersOf("Done. I read them all.", read(A), edit(), FAIL), ["Fix it", "Evidence"]);
});

test("code that is handed in unrun is not called a claim, and the session's test command is named", () => {
  const steps = [sh("pytest -q", "3 passed in 1s"), sh("pytest tests/test_a.py", "1 passed in 1s"), edit(A, 41)];
  const { missing, reason } = verdict("I added a queue.\nIt retries twice.", steps);
  assert.deepEqual(missing, ["I added a queue."]);
  assert.match(reason!, /^\[DONE-CLAIM\] The reply does not say that 41 lines[^]*Run `pytest -q`/);
  assert.doesNotMatch(reason!, /says the work|claim\b/);
});

test("tool output in a reason is quoted, short and free of controls", () => {
  const output = `not ok 1 - \x07\u202e${"x ".repeat(200)}`;
  assert.match(verdict("Tests pass.", [sh("npm test", output, "failed")]).reason!, /\("not ok 1 - +[x ]{80,95}…"\)/);
});

test("the record is never walked past the turn that decides", () => {
  let walked = 0;
  const record = {
    *[Symbol.iterator]() {
      for (const step of [PASS, edit(), PROMPT, ...reads(100)]) yield (walked++, step);
    },
  };
  judge("Hello.", { record });
  assert.equal(walked, 3);
  walked = 0;
  judge("Done. Tests pass.", { record });
  assert.equal(walked, 3);
});

test("each step is worked out once, however many claims there are", () => {
  let walked = 0;
  const steps = [...Array.from({ length: 50 }, () => sh("ls")), PROMPT];
  const record = {
    *[Symbol.iterator]() {
      for (const step of steps) {
        walked++;
        yield step;
      }
    },
  };
  const { missing } = verdict("Fixed. Tests pass. Lint passes. The build passes. Pushed. I read all 13 files.", [], {
    record,
  });
  assert.deepEqual([missing.length, walked], [6, steps.length]);
});
