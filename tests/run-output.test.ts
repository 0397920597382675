/** What runners and linters print, when a pipe hides their exit status. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { sh } from "./support/steps.ts";
import { codeFor } from "./support/verdicts.ts";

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
    const codes = [passed, failed].map((output) => codeFor("Tests pass.", [sh(`${command} 2>&1 | tail`, output)]));
    assert.deepEqual(codes, ["pass", "failed"]);
  });
}

test("a summary line with no counted word does not turn a green run into an empty one", () => {
  assert.equal(codeFor("Tests pass.", [sh("cargo test", "test result: ok.")]), "pass");
  assert.equal(codeFor("Tests pass.", [sh("cargo test", "test result: ok. 0 passed; 0 failed; 0 ignored")]), "failed");
});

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
    const codes = ["", output].map((text) => codeFor("Lint is clean.", [sh(`${command} | tail`, text)]));
    assert.deepEqual(codes, ["pass", "failed"], command);
  }
});
