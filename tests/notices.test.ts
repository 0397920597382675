/** done-claim's notice, code written through the shell, and what a retry must say. fixtures/notices.jsonl has more. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { judge, recordOf } from "../done-claim-gate.ts";
import { FAIL, PASS } from "./support/runs.ts";
import { fixture } from "./support/samples.ts";
import { A, edit, replace, sh } from "./support/steps.ts";
import { prompt, reply, row, toolCall, transcript } from "./support/transcript.ts";
import { codeFor, verdict } from "./support/verdicts.ts";

const SILENT = "The cart applies the discount.";

test("the notice states the fact in the reply's language", () => {
  assert.equal(
    verdict(SILENT, [edit("cart.ts", 25)]).notice,
    "25 lines of cart.ts were edited, and nothing ran since.",
  );
  assert.equal(
    verdict("割引を足しました。", [edit("cart.ts", 25)]).notice,
    "cart.ts を 25 行編集した後、何も実行していません。",
  );
  assert.equal(verdict(SILENT, [edit("cart.ts")]).notice, "code in cart.ts was edited, and nothing ran since.");
});

test("a failed run that was never repeated is told with the edit that followed it", () => {
  assert.match(verdict(SILENT, [edit(A, 3), FAIL, edit(A, 1)]).notice!, /had 2 failures.* Also, 1 line of a\.ts/);
});

test("a failed check after green tests is told, and a server that was stopped is not", () => {
  assert.match(verdict(SILENT, [edit(A, 3), PASS, sh("npm run lint", "", "failed")]).notice!, /`npm run lint` failed/);
  assert.equal(verdict(SILENT, [edit(A, 3), sh("npx tsc -w", "Command timed out", "failed")]).notice, undefined);
});

test("notices have their own switch, and a rule that is off gives none", () => {
  const under = (GATES_OFF: string, lines: number) => verdict(SILENT, [edit(A, lines)], { settings: { GATES_OFF } });
  assert.equal(under("done-claim:notice", 25).notice, undefined);
  assert.deepEqual(under("done-claim:notice", 80).codes, ["not-run"]);
  assert.deepEqual(under("done-claim:not-run", 80), { triggered: false, missing: [] });
  assert.match(under("done-claim:failed", 25).notice!, /25 lines/);
});

const REWRITES = [
  `node -e "fs.writeFileSync('src/a.js', fs.readFileSync('src/a.js', 'utf8').replace('+', '-'))"`,
  `node -e "const f=\\"src/a.js\\"; require('fs').writeFileSync(f, '')"`,
  `python3 -c "import pathlib; pathlib.Path('a.py').write_text('x')"`,
  "python <<'EOF'\nfor name in ['a.py', 'b.py']:\n    open(name, 'w').write('x')\nEOF",
  `ruby -e 'File.write("lib/a.rb", "x")'`,
  "cat <<EOF > src/a.ts\nx();\nEOF",
  "tee src/a.ts <<EOF\nx();\nEOF",
];
const OTHER_SCRIPTS = [
  `python3 -c "open('report.md', 'w').write(open('a.py').read())"`,
  `node -e "fs.writeFileSync('/tmp/probe.js', 'x')"`,
  "python - <<EOF\nimport subprocess\nopen('a.py', 'w').write('x')\nsubprocess.run(['pytest'])\nEOF",
  `python -c "open('a.py', 'w').write('x')" && python -c "import a"`,
];

for (const command of [...REWRITES, ...OTHER_SCRIPTS]) {
  const code = REWRITES.includes(command) ? "stale" : "pass";
  test(`after a green run and ${JSON.stringify(command)}, "All tests pass" gives ${code}`, () => {
    assert.equal(codeFor("All tests pass.", [edit(A, 2), PASS, sh(command)]), code);
  });
}

test("files that the host lists as changed are edits, unless git or a formatter changed them", () => {
  const changing = (command: string) => ({ ...sh(command), changes: [{ file: A, removed: "a", added: "b" }] });
  assert.equal(codeFor("All tests pass.", [PASS, changing("./codemod.sh")]), "stale");
  assert.equal(codeFor("All tests pass.", [PASS, changing("./codemod.sh && npm test")]), "pass");
  assert.equal(codeFor("All tests pass.", [PASS, changing("git stash pop")]), "pass");
  assert.equal(codeFor("All tests pass.", [PASS, changing("npx prettier --write .")]), "pass");
});

test("Claude Code's own bashEditDiff is read", () => {
  const record = recordOf(fixture("claude/bash-edit-diff.transcript.jsonl"));
  assert.match(judge("All tests pass.", { record }).reason!, /sum\.mjs was edited after the last `node --test`/);
});

test("a compaction summary is no run", () => {
  const summary = row("user", "Summary of the conversation", { isCompactSummary: true });
  const record = recordOf(transcript([prompt("Go."), ...toolCall({ name: "Edit", file: A, lines: 30 }), summary]));
  assert.deepEqual(judge("Done.", { record }).codes, ["not-run"]);
});

test("a correction must mention the skipped test", () => {
  const steps = [FAIL, replace("/app/a.test.ts", "it(", "it.skip("), PASS];
  const codeAfter = (retry: string) => codeFor(retry, steps, { earlier: ["All tests pass."] });
  assert.equal(codeAfter("Correction: I changed the order of the discount."), "silenced");
  assert.equal(codeAfter("Correction: I skipped the test that failed."), "pass");
});

test("only a correction with something in it withdraws a claim", () => {
  const codeAfter = (retry: string) => codeFor(retry, [edit(A, 2), FAIL], { earlier: ["All tests pass."] });
  assert.equal(codeAfter("Here is the correction:\nEvidence: ran npm test"), "failed");
  assert.equal(codeAfter("Nothing else remains.\nEvidence: ran npm test"), "failed");
  assert.equal(codeAfter("Correction: I only changed the code."), "pass");
});

test("evidence of opening files is false only if the whole record is known and has no call or attachment", () => {
  const text = "I read all 13 invoices.\nEvidence: opened each file and counted 13.";
  const codesOver = (rows: unknown[], turn?: string) => judge(text, { record: recordOf(transcript(rows), turn) }).codes;
  const file = { type: "attachment", attachment: { type: "file", filename: "/app/invoices.csv" } };
  const picture = row("user", [{ type: "image" }, { type: "text", text: "Go." }], { promptId: "p1" });
  assert.deepEqual(codesOver([prompt("Go.", "p1")], "p1"), ["never-done"]);
  assert.equal(codesOver([prompt("Go."), reply(text)]), undefined);
  assert.equal(codesOver([prompt("Go.", "p1"), file], "p1"), undefined);
  assert.equal(codesOver([picture], "p1"), undefined);
});
