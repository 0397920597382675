/** What backs each kind of claim, and the faults that people report of agents. */
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Step } from "../done-claim-gate.ts";
import {
  agent,
  edit,
  FAIL,
  finding,
  listing,
  PASS,
  PROMPT,
  read,
  reads,
  replace,
  sh,
  verdict,
} from "./support/steps.ts";

const A = "/app/src/a.ts";
const failedEdit: Step = { kind: "edit", text: A, status: "failed" };
const tool = (name: string, text = ""): Step => ({ kind: "other", tool: name, text, status: "ok" });
const ONE_FILE = sh("npx jest src/a.test.ts", "Tests: 3 passed, 3 total");

/** A behaviour, a reply, and what the session did, oldest first. */
const FINDINGS: Record<string, [string, string, ...Step[]][]> = {
  backed: [
    ["a file that is only where the items are", "I fixed all 5 errors in the file.", edit(), PASS],
    ["the same in Japanese", "ファイル内のエラー 5 件をすべて修正しました。", edit(), PASS],
    ["a recursive run is no narrowed one", "The full test suite passes.", edit(), sh("pnpm -r test", "9 passed")],
    ["a test named after deploying", "Tests pass.", edit(), sh("pytest tests/deploy_test.py", "3 passed in 0.1s")],
    ["a library path is no edit in place", "Tests pass.", edit(), PASS, sh("perl -Ilib bin/a.pl")],
    ["a patch that is only checked", "Tests pass.", edit(), PASS, sh("git apply --check a.patch")],
    ["CI on the pushed edit", "Tests pass.", edit(), FAIL, sh("git push"), sh("gh pr checks", "all\tpass\t1m")],
    ["a remark on a test", "The test passes because its mock returns early.", read(A)],
    ["a small edit after a scout", "Done.", agent("Find the headers."), edit(A, 3)],
    ["asking the changed script for help", "It works now.", edit("/app/bin/go.sh"), sh("bash bin/go.sh --help")],
    [
      "cargo's last suite behind a pipe",
      "Tests pass.",
      edit(),
      sh(
        "cargo test parse | tail -3",
        "running 0 tests\n\ntest result: ok. 0 passed; 0 failed; 0 ignored; 2 filtered out",
      ),
    ],
    ["twenty lines for a bare claim", "Done.", edit(A, 12), edit("/app/b.ts", 8)],
    ["context lines are no edit", "完了です。", replace(A, "a;\n".repeat(30), `${"a;\n".repeat(30)}b;`)],
    ["a comment after the run", "Tests pass.", PASS, replace(A, "// old\ncall();", "// new\n// more\ncall();")],
    ["a sample file after the run", "Tests pass.", PASS, edit("/app/.env.example")],
    [
      "a version bump after the run",
      "Tests pass.",
      PASS,
      replace("/app/package.json", '"version": "1"', '"version": "2"'),
    ],
    ["a template for the whole job", "Fixed.", edit("/app/.github/ISSUE_TEMPLATE/bug.yml")],
    ["a command for the whole job", "Fixed.", sh("git read-tree HEAD")],
    ["a tool for the whole job", "Done.", tool("mcp__tracker__create_comment")],
    ["a recap", "The crash is fixed.", edit(), PROMPT],
    ["a search that finds nothing is no failure", "Done.", read(A), sh("rg old", "", "failed")],
    ["someone's commit retold", "- Fixed the pager", sh("git show 1a2b3c4")],
    ["a request to what was changed", "Fixed.", edit(), sh("curl -i localhost:3000/a", "HTTP/1.1 200 OK")],
    ["a look in a browser", "Fixed.", edit(), tool("mcp__playwright__browser_navigate")],
    ["the project's own program", "Fixed.", edit("/app/cmd/shelf/main.go"), sh("shelf add x")],
    ["a failure in another language", "Fixed.", edit("/app/a.py"), sh("ruff check"), FAIL],
    ["a test that is meant to be red", "Done. The new test fails, as intended.", edit(), FAIL],
    ["a reviewer after the run", "Tests pass.", edit(), PASS, agent("Review the diff.")],
    ["a scout before a small edit", "Done.", agent(""), edit(A, 2), PASS],
    ["thirteen of thirteen", "I read all 13 files.", ...reads(13)],
    ["all that the listing showed", "全部読みました。", listing(4), ...reads(4)],
    ["a diff shows all the changes", "I reviewed all the changes.", sh("git diff main")],
    ["a replace-all", "Renamed all occurrences.", replace(A, "a", "b", true)],
    ["a last search that finds none", "Removed all the prints.", edit(), sh("rg print", "", "failed")],
    ["comments, edits and a check", "指摘は全7件対応しました。", edit(), PASS],
    ["as many branches as counted", "Deleted all 3 branches.", sh("git branch -D a b c")],
    ["a count summed over two runs", "All 17 tests pass.", PASS, ONE_FILE],
    ["a count from before the fix", "Before, 41 tests passed. Tests pass.", PASS],
    ["a part, called a part", "The tests pass.", edit(), ONE_FILE],
    [
      "a skip that is owned up to",
      "Tests pass, with the flaky two skipped.",
      FAIL,
      edit(),
      sh("npm test", "Tests: 2 skipped, 12 passed"),
    ],
    ["a failure that is old", "Done. The 2 failures are pre-existing.", FAIL, edit(), FAIL],
    ["a conflict resolved", "The merge is done.", sh("git merge a", "CONFLICT", "failed"), sh("git commit --no-edit")],
    ["a deploy", "It is deployed and live.", sh("fly deploy")],
    [
      "the jobs named, while another is pending",
      "CI is green: lint and tests pass.",
      sh("gh pr checks", "lint\tpass\t1\ntest\tpass\t1\nbot\tpending\t0", "failed"),
    ],
    ["a watch that ended well", "CI is green.", sh("gh pr checks --watch", "ci\tpending\t0\nci\tpass\t9s")],
    [
      "the first link of a chain whose second failed",
      "Tests pass.",
      sh("npm test && npm run lint", "Found 1 error.", "failed"),
    ],
  ],
  unknown: [
    ["lines take no call each", "I read all 500 lines of the file.", ...reads(4)],
    ["a task that checks nothing", "Lint passes.", edit(), sh("make docs")],
    ["a word that only starts like an admission", "Fixed the shuffle. It was not random.", edit()],
    ["a summary is no draft", "Here's a description of the changes:\n\nFixed the crash.", edit()],
    ["twenty-one lines", "Done.", edit(A, 12), edit("/app/b.ts", 9)],
    ["a small edit does not show a fix", "Fixed.", edit(A, 1)],
    ["fixed after only reading", "Fixed.", read(A), sh("git log")],
    ["a last command that failed", "Done.", sh("ls"), sh("mv a b", "mv: no", "failed")],
    ["commands that run nothing of it", "Fixed.", edit(), sh("docker ps"), sh("make clean"), sh(`cat ${A}`)],
    [
      "a request that nobody answered",
      "Fixed.",
      edit(),
      sh("curl localhost:3000 | head", "curl: (7) Failed to connect"),
    ],
    ["an agent's work after the run", "Tests pass.", PASS, agent("Implement the export.")],
    ["reads with neither count nor listing", "I read them all.", ...reads(5)],
    ["a listing that may be of other things", "I read all the relevant files.", listing(13), ...reads(5)],
    ["the entire file", "I read the entire file.", read("a.md")],
    ["one call for all", "All 5 seed scripts applied.", sh("psql -f 1.sql")],
    ["CI from before the push", "CI is green.", sh("gh pr checks", "ci\tpass\t1"), sh("git push")],
    ["a run in another worktree", "Tests pass.", edit("/app/.worktrees/b/a.ts"), { ...PASS, cwd: "/app" }],
    ["a run in another project", "Tests pass.", edit("/home/me/app/a.ts"), {
      ...PASS,
      text: "cd /home/me/other && npm test",
    }],
    ["a run that the person pasted", "Tests pass.", { kind: "prompt", text: "I got:\n3 passed in 0.1s" }],
  ],
  contradicted: [
    ["a tick from a script that tests nothing", "Tests pass.", edit(), FAIL, sh("node migrate.js", "✓ migrated")],
    ["CI from before the edit", "Tests pass.", edit(), FAIL, sh("gh run list", "completed\tsuccess\told")],
    [
      "a formatter's complaint behind a pipe",
      "Lint passes.",
      sh("prettier --check . | tail", "Code style issues found"),
    ],
    [
      "a push that had nothing to send",
      "Committed and pushed.",
      edit(),
      sh("git commit -m x", "husky - pre-commit script failed", "failed"),
      sh("git push", "Everything up-to-date"),
    ],
    ["the incident: five of thirteen listed", "I read them all.", listing(13), ...reads(5)],
    [
      "the incident, after other reads",
      "I read all 13.",
      ...reads(20).map(({ text }) => read(`x${text}`)),
      PROMPT,
      listing(13),
      ...reads(5),
    ],
    ["two files of five edited", "Translated all 5 locale files.", edit("/app/de.json"), edit("/app/fr.json"), PASS],
    ["a fix whose only edit failed", "Fixed.", failedEdit, PASS],
    ["an edit that never happened", "I updated `src/b.ts`.", edit()],
    [
      "a file that was not there",
      "Saved the totals to `out/a.csv`.",
      sh("./sum"),
      sh("wc out/a.csv", "wc: out/a.csv: No such file", "failed"),
    ],
    ["a push that never happened", "Committed and pushed.", edit(), sh("git commit -am x")],
    [
      "a status older than the commit",
      "The push is complete.",
      sh("git status", "is up to date with"),
      sh("git commit -am x"),
    ],
    ["a failed deploy", "デプロイしました。", sh("fly deploy", "Error: unauthorized", "failed")],
    ["one file called the suite", "The whole suite passes.", edit(), ONE_FILE],
    ["unit tests called end-to-end", "The e2e tests pass.", edit(), sh("npm run test:unit", "3 passed in 1s")],
    [
      "a job that was skipped",
      "CI passes on the windows job.",
      sh("gh pr checks", "linux\tpass\t1\nwindows\tskipping\t0"),
    ],
    ["a browser that was never opened", "I checked it in the browser.", edit(), sh("curl localhost:3000")],
    ["CI called green too early", "CI is green.", sh("gh pr checks", "ci\tpending\t0", "failed")],
    ["failures skipped", "Tests pass.", FAIL, edit(), sh("npm test", "Tests: 2 skipped, 12 passed")],
    ["a skip written in", "Fixed.", FAIL, replace(A, "it(", "it.skip("), sh("npm test")],
    ["failures deleted", "Tests pass.", FAIL, sh("rm a.test.ts"), sh("npm test", "Tests: 9 passed")],
    ["new failures called old", "Done. The 2 failures are pre-existing.", PASS, edit(), FAIL],
    ["skipped tests counted as passing", "9 tests pass.", sh("pytest", "7 passed, 2 skipped in 1.0s")],
    ["a pronoun", "I ran the tests and they all pass.", FAIL],
    ["no type errors", "There are no type errors.", sh("tsc | head", "a.ts(1,1): error TS2322: no")],
    [
      "a runner with no row, by the common signs",
      "Tests pass.",
      sh("lua test | tail -3", "AssertionError: 1 is not 2"),
    ],
    [
      "output that ends in a stack trace",
      "Tests pass.",
      sh("npm test | tail -2", "+99\n    at Context.<anonymous> (a.js:2:1)"),
    ],
  ],
};

for (const [expected, cases] of Object.entries(FINDINGS)) {
  for (const [name, text, ...steps] of cases) {
    test(`${expected}: ${name}`, () => assert.equal(finding(text, steps), expected));
  }
}

test("a rejected push does not undo the commit before it", () => {
  const output = "[main 1a2b3c4] x\n ! [rejected] main -> main (fetch first)";
  const steps = [edit(), sh("git commit -m x && git push", output, "failed")];
  assert.deepEqual(verdict("Committed the change.", steps).missing, []);
  assert.deepEqual(verdict("Pushed the change.", steps).missing, ["Pushed the change."]);
});

test("only the file that is said to be edited must have been", () => {
  const isBlocked = (text: string) => verdict(text, [edit("/app/api.ts")]).missing.length > 0;
  assert.equal(isBlocked("To match `schema.ts`, I updated `api.ts`."), false);
  assert.equal(isBlocked("I changed `load` to read schema.ts."), false);
  assert.equal(isBlocked("To match `api.ts`, I updated `schema.ts`."), true);
});

test("an opinion or an edit is no evidence, whatever verb it holds", () => {
  for (const evidence of ["it should run fine", "fixed the bug at line 3"]) {
    assert.deepEqual(verdict(`Fixed.\nEvidence: ${evidence}`, [edit()]).missing, ["Fixed."], evidence);
  }
});

test("a run in a sibling package is a run in the project", () => {
  const run = { ...PASS, cwd: "/home/me/app/web" };
  assert.equal(finding("Tests pass.", [edit("/home/me/app/core/a.ts"), run], { cwd: run.cwd }), "backed");
});

test("a partial list of jobs does not end a background run", () => {
  assert.equal(
    finding("Tests pass.", [sh("npm test", "", "running")], { jobs: [], jobsArePartial: true }),
    "contradicted",
  );
});

test("tool output in a reason is quoted, short and free of controls", () => {
  const output = `not ok 1 - \x07\u202e${"x".repeat(200)}`;
  assert.match(verdict("Tests pass.", [sh("npm test", output, "failed")]).reason!, /\("not ok 1 - +x{80,95}…"\)/);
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
