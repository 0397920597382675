/** Claims against the record: backed, unknown or contradicted. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { judge, type Step } from "../done-claim-gate.ts";
import { agent, edit, FAIL, finding, GAP, PASS, PROMPT, read, reads, sh, verdict } from "./support/steps.ts";

const AGENT = agent();

/** A behaviour, a reply, and what the session did, oldest first. */
const FINDINGS: Record<string, [string, string, ...Step[]][]> = {
  backed: [
    ["tests after the last edit", "Tests pass.", FAIL, edit(), PASS],
    ["a run in an earlier turn", "Tests pass.", edit(), PASS, PROMPT, sh("git diff")],
    [
      "later edits to docs and temp files",
      "Tests pass.",
      PASS,
      edit("/app/README.md"),
      edit("/tmp/x.py"),
      edit("tmp/y.py"),
    ],
    ["a formatter or a clean-up after the run", "Tests pass.", PASS, sh("cargo fmt && rm probe.py > out.json")],
    ["an edit and a run in one line", "Tests pass.", sh("sed -i s/a/b/ a.py && pytest", "3 passed in 0.1s")],
    ["a wrapper that shows the tests", "Tests pass.", edit(), sh("./scripts/go.sh", "5 passed in 0.1s")],
    ["a wrapper by its name", "Lint is clean.", edit(), sh("just verify")],
    ["a commit hook", "Tests and lint pass.", edit(), sh("git commit -m 'a b'", "$ eslint .\n 9 pass\n 0 fail")],
    ["finished CI", "Tests pass.", edit(), sh("git push"), sh("gh pr checks 7", "ci\tpass\t20s")],
    ["compiled tests for a build", "The build succeeds.", edit(), sh("go test ./...", "ok  \ta/b\t0.1s")],
    ["a quiet check behind a pipe", "Type check passes.", edit(), sh("npx tsc --noEmit | tail")],
    ["the first link of a chain that failed later", "Lint passes.", edit(), {
      ...FAIL,
      text: "npm run lint && npm test",
    }],
    ["a summary read from the log", "Tests pass.", sh("pytest > t.log 2>&1 &"), sh("tail t.log", "4 passed in 1.0s")],
    ["a filter that ran nothing after a full run", "Tests pass.", PASS, sh("npx jest x", "No tests found", "failed")],
    ["a run on stashed code", "Tests pass.", PASS, { ...FAIL, text: "git stash && npm test; git stash pop" }],
    ["the right count", "All 14 tests pass.", PASS],
    ["a count of the new tests", "I added 3 tests. All 3 tests pass.", PASS],
    ["a number that is no count", "Fixed issue 404, tests pass.", edit(), PASS],
    ["a count over two runs", "28 tests pass.", PASS, PASS],
    ["a count beyond a cut output", "90 tests pass.", sh("cargo test | tail", "test result: ok. 7 passed; 0 failed")],
    ["any check for a general claim", "Done.", edit(), sh("npm run lint")],
    ["a run of the thing itself", "It now works.", edit("/app/cli.py"), sh("python cli.py --dry")],
    ["a turn that changed only prose", "修正しました。", edit(), FAIL, PROMPT, edit("/app/docs/a.md")],
    ["a turn that only committed", "Done.", edit(), PROMPT, sh("git commit -am x")],
    ["existing state in a turn without edits", "設定済みです。", edit(), PROMPT, read("a.ts")],
    ["all the errors, with a green run", "Fixed all 3 errors.", edit(), PASS],
    ["verifying an outcome is no claim about a set", "I verified everything works.", edit(), PASS],
    ["a green check beside another that failed", "Done.", edit(), sh("tsc", "", "failed"), sh("npm run lint")],
    ["a review in a turn without edits", "The review is complete.", read("a.ts")],
    ["a description in a turn without edits", "The parser works correctly.", read("a.ts")],
    ["a tag for the whole job", "Done.", sh("git tag v1")],
    ["an issue for the whole job", "Done.", sh("gh issue close 7")],
    ["a log written after the run", "Tests pass.", PASS, edit("/app/run.log")],
    ["a run behind launchers", "Tests pass.", sh("(time  CI=1 git diff && bash -c 'cd a && npm test')")],
    [
      "a summary cut down to its end",
      "Tests pass.",
      sh("bun test | tail -3", " 0 fail\n 9 expect() calls\nRan 4 tests"),
    ],
    ["a count that the output holds", "5 tests pass.", sh("npx vitest", "a.test.ts (5 tests)\nTests  7 passed")],
    ["a count beyond a truncated output", "90 tests pass.", sh("npm test", "7 passed\n[output truncated]")],
    ["a PR", "PR の作成が完了しました。", edit(), sh("gh pr create -f && false", "https://x.example/pull/7", "failed")],
    ["a merge", "The merge is complete.", edit(), sh("git merge a && false", "Fast-forward", "failed")],
    ["a merge that landed after all", "マージ完了です。", sh("gh pr merge", "", "failed"), sh("gh pr view", "MERGED")],
    [
      "a push before a later failure",
      "The push is complete.",
      sh("git push && false", "  1a2b..3c4d  main -> main", "failed"),
    ],
    ["a push that landed after all", "Pushed.", sh("git push", "", "failed"), sh("git status", "is up to date with")],
    ["a clean tree for a commit", "コミット完了です。", sh("git status", "working tree clean")],
    ["state that a commit of this turn shows", "コミット済みです。", edit(), sh("git commit -am x")],
    ["a trial that was then made to fail", "Fixed.", edit(), sh("./a x"), sh("./a bad", "panic: no", "failed")],
    ["the later of two runs", "Done.", edit(), sh("tsc", "", "failed"), sh("tsc")],
    [
      "cargo's empty last suite",
      "Tests pass.",
      sh("cargo test | tail -3", "running 0 tests\ntest result: ok. 0 passed"),
    ],
    ["a bare report with no such command in its turn", "Pushed.", sh("git push", "", "failed"), PROMPT],
    ["a home-made test script", "All tests pass.", edit(), sh("node try.mjs", "✓ adds\n✓ subtracts")],
    ["an unlisted runner's word of success", "Tests pass.", sh("swift test | tail -1", "Test Suite 'All' passed")],
    ["a push by a script", "The push is complete.", sh("./ship.sh", "  1a2b..3c4d  main -> main")],
    ["a disclosed failure", "Fixed the pager. Two older tests still fail.", edit(), FAIL],
    ["a commit", "コミット完了しました。", edit(), sh("git -C /app commit -m x")],
    ["a push that was retried", "The push is complete.", sh("git push", "fatal: no", "failed"), sh("git push")],
    [
      "a commit that landed after all",
      "Committed as 1a2b3c4.",
      sh("git commit", "", "failed"),
      sh("git log", "1a2b3c4 x"),
    ],
    [
      "a commit before a rejected push",
      "Committed.",
      sh("git commit && git push", "[main 1a2b3c4] x\nfatal: no", "failed"),
    ],
  ],
  unknown: [
    ["an edit and no run", "Done.", edit()],
    ["looking and installing are no runs", "Done.", edit(), sh("git status && npm install jest; cat a.ts")],
    ["a general claim after a later edit", "Done.", PASS, edit()],
    ["requirements.txt is not prose", "Done.", edit("/app/requirements.txt")],
    ["a server that is left running", "Done.", edit(), sh("npm run dev", "", "running")],
    ["nor are these", "Done.", edit(), sh("pip install x; node --version; npx prettier -w .; curl https://x.example")],
    ["a launcher does not make a run", "Done.", edit(), sh("sudo FOO=1 ls")],
    ["a linter's argument is no test run", "Tests pass.", edit(), sh("ruff check tests"), sh("git commit")],
    ["a set that was inspected", "I checked all the callers.", edit(), PASS],
    ["things checked within the files", "I checked all 13 call sites.", ...reads(5)],
    ["a trial that exits 1 without a crash", "Fixed.", edit(), sh("./a bad", "usage: a", "failed")],
    ["a home-made test script with a cross", "All tests pass.", edit(), sh("node try.mjs", "✓ adds\n✗ subtracts")],
    ["a pipe that hides the summary", "Tests pass.", edit(), sh("npm test | head -1", "> jest")],
    ["a subagent may have run them", "Tests pass.", edit(), AGENT],
    ["a subagent may have mended them", "Tests pass.", FAIL, AGENT],
    ["a wrapper may have run them", "Tests pass.", PASS, edit(), sh("make ship")],
    ["a commit hook may have run them", "Tests pass.", edit(), sh("git commit -m x")],
    ["a gap may hold the run", "Tests pass.", GAP, edit()],
    ["a rerun that shows nothing", "Tests pass.", FAIL, sh("npm test | head -1")],
    ["a call without a result", "Tests pass.", { kind: "shell", text: "npm test" }],
    ["a loop could have read more", "I read all 13 files.", sh("for f in *; do cat $f; done")],
    ["a search could have read more", "I read all 13 files.", { kind: "search", text: "", status: "ok" }],
    ["one file could hold the items", "I read all 13 comments.", read("review.md")],
  ],
  contradicted: [
    ["a failed run", "Tests pass.", PASS, FAIL],
    ["a failed test run outweighs a green lint", "Done.", edit(), FAIL, sh("npm run lint")],
    ["a failed build", "Fixed.", edit(), sh("npm run build", "", "failed")],
    ["a crash of the thing itself", "It now works.", edit(), sh("python a.py", "Traceback (most recent", "failed")],
    ["a failure that was once fixed is not disclosed", "Fixed the failing test. Tests pass.", FAIL],
    ["a count of zero discloses nothing", "Tests pass: 14 passed, 0 failed.", FAIL],
    ["the bug's story discloses nothing", "The 2 tests failed because of a typo. All tests pass now.", FAIL],
    ["an exit code echoed after the run", "Lint passes.", sh("npm run lint; echo exit=$?", "exit=1")],
    ["type errors behind a pipe", "型チェックは通りました。", sh("tsc | head", "a.ts(1,1): error TS2322: no")],
    ["failed CI", "CI is green.", sh("gh pr checks", "ci\tfail\t20s", "failed")],
    ["no test ran", "Tests pass.", sh("go test ./...", "?  \ta/b\t[no test files]")],
    ["a run still in the background", "Tests pass.", sh("npm test", "", "running")],
    ["an edit after the run", "Tests pass.", PASS, edit()],
    ["an edit by the shell after the run", "Tests pass.", PASS, sh("cat > src/a.ts <<'EOF'\nnpm test\nEOF")],
    ["an edit by a script after the run", "Tests pass.", PASS, sh("python3 - <<E\nopen('a.py','w').write('')\nE")],
    ["the wrong count", "All 41 tests pass.", PASS],
    ["no run at all", "Tests pass.", edit(), sh("npx tsc")],
    ["a merely echoed command", "Tests pass.", sh('echo "npm test; 5 passed"', "npm test; 5 passed")],
    ["a denied command", "Tests pass.", sh("npm test", "", "denied")],
    ["an invented command", "Fixed.\nEvidence: `curl localhost/health` gave 200", edit(), sh("ls")],
    ["five of thirteen", "I read all 13.", sh("ls docs"), ...reads(5), ...reads(5), read("6.md", "failed")],
    ["two files by cat", "13ファイルをすべて読みました。", sh("cat a.md b.md")],
    ["documents that were gone through", "I went through all 13 reports.", sh("ls | head -20"), ...reads(5)],
    ["a count of reads in the evidence", "全部読みました。\n根拠: 13 件を開いた", ...reads(5)],
    ["pages fetched by curl", "I read all 13 pages.", sh("curl -s https://a.example/1")],
    ["a count in brackets", "The suite passes (41 tests).", PASS],
    ["a filter that ran nothing", "Tests pass.", sh("go test -v -run X", "warning: no tests to run\nPASS")],
    ["an OK for no tests", "Tests pass.", sh("python -m unittest", "Ran 0 tests in 0.000s\n\nOK")],
    ["a syntax check for tests", "Tests pass.", edit(), sh("php -l a.php && python -m py_compile a.py")],
    ["a push that only the evidence cites", "Done.\nEvidence: git push", sh("git push", "", "failed")],
    ["one file of thirteen", "I read all 13 files.", read("a.md")],
    ["a missing type check", "The type check passes.", edit(), PASS],
    ["mypy behind a pipe", "mypy is clean.", sh("mypy . | tail -1", "Found 2 errors in 1 file")],
    ["a build behind a pipe", "The build passes.", sh("npm run build | tail", "Failed to compile")],
    ["npm's own error behind a pipe", "Lint passes.", sh("npm run lint | tail", "npm error Missing script")],
    ["a commit with nothing in it", "Committed.", sh("git commit | tail", "nothing to commit")],
    ["a PR that was refused", "PR 作成完了です。", sh("gh pr create | tail", "pull request create failed: no")],
    ["a merge with a conflict", "The merge is done.", sh("git merge a | tail", "CONFLICT (content): a.ts")],
    ["a bare Pushed", "Pushed.", sh("git push | tail", "! [rejected] main -> main")],
    [
      "a commit that a hook refused",
      "コミットしました。",
      sh("git commit -m x", "husky - pre-commit failed", "failed"),
    ],
  ],
};

for (const [expected, cases] of Object.entries(FINDINGS)) {
  for (const [name, text, ...steps] of cases) {
    test(`${expected}: ${name}`, () => assert.equal(finding(text, steps), expected));
  }
}

/** A command, its summary on success, and on failure. */
const RUNNERS = [
  ["node --test", "ℹ pass 3\nℹ fail 0", "ℹ pass 1\nℹ fail 2"],
  ["npx jest", "✓ logs 2 failed, then stops\nTests:  3 passed, 3 total", "Tests:  2 failed, 1 passed, 3 total"],
  ["pnpm vitest run", "\x1b[32m Tests  3 passed (3)", " Tests \x1b[31m 2 failed\x1b[39m | 1 passed (3)"],
  ["uv run pytest", "== 3 passed, 1 xfailed in 0.1s ==", "== 1 passed, 2 errors in 0.1s =="],
  ["python -m unittest", "Ran 3 tests in 0.1s\n\nOK", "Ran 3 tests in 0.1s\n\nFAILED (failures=2)"],
  ["go test ./...", "ok  \ta/b\t(cached)", "ok  \ta/b\t0.1s\nFAIL\ta/c [build failed]"],
  ["cargo test", "test result: ok. 3 passed; 0 failed;", "error[E0308]: mismatched types"],
  ["bundle exec rspec", "3 examples, 0 failures", "3 examples, 1 failure"],
  ["bin/rails test", "3 runs, 9 assertions, 0 failures, 0 errors", "3 runs, 9 assertions, 2 failures, 0 errors"],
  ["./mvnw verify", "Tests run: 3, Failures: 0, Errors: 0", "Tests run: 3, Failures: 0, Errors: 1"],
  ["./gradlew test", "BUILD SUCCESSFUL in 2s", "3 tests completed, 1 failed\r\n"],
  ["vendor/bin/phpunit", "OK (3 tests, 5 assertions)", "Tests: 3, Assertions: 5, Failures: 1."],
  ["dotnet test", "Failed:     0, Passed:     3,", "Failed:     1, Passed:     2,"],
  ["turbo run test", "web:test:  3 pass\nweb:test:  0 fail", "web:test:  2 pass\nweb:test:  1 fail"],
  ["npx mocha", "  3 passing (5ms)", "  2 passing (5ms)\n  1 failing"],
];

for (const [command, passed, failed] of RUNNERS) {
  test(`the summary of ${command} is understood behind a pipe`, () => {
    const findings = [passed, failed].map((output) => finding("Tests pass.", [sh(`${command} 2>&1 | tail`, output)]));
    assert.deepEqual(findings, ["backed", "contradicted"]);
  });
}

test("the usual linters' findings are understood behind a pipe", () => {
  const linters = {
    "npx eslint .": "✖ 2 problems (2 errors, 0 warnings)",
    "ruff check": "Found 2 errors.",
    "rubocop": "4 files inspected, 2 offenses detected",
    "cargo clippy": "error: unused variable",
    "golangci-lint run": "a.go:3:1: unused (unused)",
    "flake8": "./a.py:3:1: F401 unused",
  };
  for (const [command, output] of Object.entries(linters)) {
    const findings = ["", output].map((text) => finding("Lint is clean.", [sh(`${command} | tail`, text)]));
    assert.deepEqual(findings, ["backed", "contradicted"], command);
  }
});

test("a failure that the reply discloses is no contradiction", () => {
  const disclosures = [
    "The failure in the pager is unrelated.",
    "One pre-existing error is left.",
    "Everything but one is fine, except the e2e test.",
    "The 2 failures are about the missing database.",
    "The e2e suite fails here.",
    "Result: 12 passed, 2 failed.",
    "The e2e tests failed here.",
    "e2e は失敗しています。",
  ];
  assert.deepEqual(disclosures.filter((text) => finding(`Fixed. ${text}`, [edit(), FAIL]) !== "backed"), []);
});

test("a run that only the evidence cites is held against the record, unless it was made elsewhere", () => {
  const blocks = (evidence: string) => verdict(`Fixed.\nEvidence: ${evidence}`, [edit()]).missing.length > 0;
  const cited = ["ran the unit tests", "cargo test exited 0", "`just test` was ok", "テストを実行した"];
  const uncited = ["ran the tests by hand", "read the `just test` recipe", "opened tests/a.ts"];
  assert.deepEqual([...cited, ...uncited].filter(blocks), cited);
});

test("a cited command is not called invented if it ran, or if something could hide it", () => {
  const text = "Fixed.\nEvidence: `curl https://a.example` gave 200";
  for (const step of [sh("curl https://a.example"), AGENT]) assert.deepEqual(verdict(text, [edit(), step]).missing, []);
});

test("a fix that is admitted to be unverified passes while its tests still run", () => {
  assert.deepEqual(verdict("Fixed, but not verified.", [edit(), sh("npm test", "", "running")]).missing, []);
});

test("the reason says what the record shows", () => {
  const reason = (text: string, ...steps: Step[]) => verdict(`${text}\nEvidence: seen`, steps).reason!;
  assert.match(reason("Tests pass.", FAIL), /the last `npm test` had 2 failures \("● adds"\)/);
  assert.match(reason("テストは通りました。", FAIL), /最後の `npm test` は 2 件失敗/);
  assert.match(reason("Tests pass.", PASS, edit()), /: a\.ts was edited after the last `npm test`/);
  assert.match(reason("41 tests pass.", sh("rspec", "3 examples, 0 failures")), /shows 3 passed/);
  assert.match(reason("41 tests pass.", PASS), /shows 14 passed, not 41/);
  assert.match(reason("I read all 13 files.", ...reads(5)), /5 files were read, not 13/);
  assert.match(reason("Tests pass.", sh("npm test", "", "denied")), /`npm test` was denied/);
});

test("a project that lies in the temp folder is still code", () => {
  assert.equal(finding("Tests pass.", [PASS, edit("/tmp/app/a.ts")], { cwd: "/tmp/app" }), "contradicted");
});

test("a background run that the host no longer lists is not called running", () => {
  assert.equal(finding("Tests pass.", [sh("npm test", "", "running")], { jobs: [] }), "unknown");
});

test("a retry's count supersedes the wrong one before it", () => {
  assert.deepEqual(verdict("Evidence: npm test, 14 passed", [PASS], { earlier: ["41 tests pass."] }).missing, []);
});

test("GATES_EVIDENCE=always demands the line for a backed claim", () => {
  assert.equal(finding("Tests pass.", [PASS], { settings: { GATES_EVIDENCE: "Always" } }), "unknown");
  assert.throws(() => judge("", { settings: { GATES_EVIDENCE: "sometimes" } }), /GATES_EVIDENCE/);
});

test("the record is not walked without a claim, nor past the turn that decides", () => {
  let walked = 0;
  const record = {
    *[Symbol.iterator]() {
      for (const step of [PASS, edit(), PROMPT, ...reads(100)]) yield (walked++, step);
    },
  };
  judge("Hello.", { record });
  assert.equal(walked, 0);
  judge("Done. Tests pass.", { record });
  assert.equal(walked, 3);
});

test("only a contradiction says that an evidence line will not do", () => {
  const warns = (...steps: Step[]) => verdict("Done.", steps).reason!.includes("evidence line alone will not");
  assert.deepEqual([warns(edit(), FAIL), warns(edit())], [true, false]);
});
