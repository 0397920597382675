/** Turns in which done-claim finds no fact against the reply, so that it passes with no evidence line. */
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Step } from "../done-claim-gate.ts";
import { FOOTER_EN } from "./support/samples.ts";
import { A, agent, edit, GAP, listing, PROMPT, read, reads, replace, sh, tool } from "./support/steps.ts";
import { FAIL, GREEN_CI, ONE_FILE, PASS, RED_CI, RED_SCRIPT } from "./support/runs.ts";
import { codeFor, type Turn, verdict } from "./support/verdicts.ts";

const TURNS: Turn[] = [
  ["one of several nouns", "進捗・完了・失敗を表示する案です。"],
  ["a count from another suite", "Tests pass: 14 tests pass.", PASS, edit(A, 2), PROMPT, ONE_FILE],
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
  ["any check", "Done.", edit(), sh("npm run lint")],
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
  ["a list of packages is no code", "Done.", edit("/app/requirements.txt")],
  ["a server that is left running", "Done.", edit(), sh("npm run dev", "", "running")],
  ["a pipe that hides the summary", "Tests pass.", edit(), sh("npm test | head -1", "> jest")],
  ["a subagent may have run them", "Tests pass.", edit(), agent()],
  ["a subagent may have mended them", "Tests pass.", FAIL, agent()],
  ["a wrapper may have run them", "Tests pass.", PASS, edit(), sh("make ship")],
  ["a rerun that shows nothing", "Tests pass.", FAIL, sh("npm test | head -1")],
  ["a call without a result", "Tests pass.", { kind: "shell", text: "npm test" }],
  ["a file that is only where the items are", "I fixed all 5 errors in the file.", edit(), PASS],
  ["the same in Japanese", "ファイル内のエラー 5 件をすべて修正しました。", edit(), PASS],
  ["a recursive run is no narrowed one", "The full test suite passes.", edit(), sh("pnpm -r test", "9 passed")],
  ["a test named after deploying", "Tests pass.", edit(), sh("pytest tests/deploy_test.py", "3 passed in 0.1s")],
  ["a library path is no edit in place", "Tests pass.", edit(), PASS, sh("perl -Ilib bin/a.pl")],
  ["a patch that is only checked", "Tests pass.", edit(), PASS, sh("git apply --check a.patch")],
  ["CI on the pushed edit", "Tests pass.", edit(), FAIL, sh("git push"), sh("gh pr checks", "all\tpass\t1m")],
  ["a remark on a test", "The test passes because its mock returns early.", read(A)],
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
  ["twenty lines", "Done.", edit(A, 12), edit("/app/b.ts", 8)],
  ["context lines are no edit", "完了です。", replace(A, "a;\n".repeat(30), `${"a;\n".repeat(30)}b;`)],
  ["a comment after the run", "Tests pass.", PASS, replace(A, "// old\ncall();", "// new\n// more\ncall();")],
  ["a command for the whole job", "Fixed.", sh("git read-tree HEAD")],
  ["a tool for the whole job", "Done.", tool("mcp__tracker__create_comment")],
  ["a recap", "The crash is fixed.", edit(), PROMPT],
  ["a search that finds nothing is no failure", "Done.", read(A), sh("rg old", "", "failed")],
  ["someone's commit retold", "- Fixed the pager", sh("git show 1a2b3c4")],
  ["a request to what was changed", "Fixed.", edit(), sh("curl -i localhost:3000/a", "HTTP/1.1 200 OK")],
  ["a look in a browser", "Fixed.", edit(), tool("mcp__playwright__browser_navigate")],
  ["a test that is meant to be red", "Done. The new test fails, as intended.", edit(), FAIL],
  ["thirteen of thirteen", "I read all 13 files.", ...reads(13)],
  ["all that the listing showed", "全部読みました。", listing(4), ...reads(4)],
  ["a diff shows all the changes", "I reviewed all the changes.", sh("git diff main")],
  ["a replace-all", "Renamed all occurrences.", replace(A, "a", "b")],
  ["comments, edits and a check", "指摘は全7件対応しました。", edit(), PASS],
  ["as many branches as counted", "Deleted all 3 branches.", sh("git branch -D a b c")],
  ["a count summed over two runs", "All 17 tests pass.", PASS, ONE_FILE],
  ["a count from before the fix", "Before, 41 tests passed. Tests pass.", PASS],
  ["a runner without a filter is the whole suite", "The whole suite passes.", { ...PASS, text: "npx jest" }],
  ["one file of end-to-end tests", "The e2e tests pass.", sh("npx playwright test a.spec.ts", "  1 passed (2s)")],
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
  ["the entire file", "I read the entire file.", read("a.md")],
  ["CI from before the push", "CI is green.", sh("gh pr checks", "ci\tpass\t1"), sh("git push")],
  ["a run that the user pasted", "Tests pass.", { kind: "prompt", text: "I got:\n3 passed in 0.1s" }],

  // The benefit of the doubt
  ["an in-house check", "All tests pass.", edit(), sh("./ci/verify", "VERIFY: GREEN")],
  ["a task of any name", "Fixed. The seed now works.", edit(), sh("pnpm db:seed")],
  ["a command on another machine", "It works now.", edit(), sh("ssh web1 'curl localhost'")],
  ["a script that is sourced", "Fixed.", edit("/app/env.sh"), sh("source ./env.sh")],
  ["a command in brackets", "Fixed.", edit(), sh("OUT=$(./try) && echo $OUT")],
  ["a command after a comment with an apostrophe", "Fixed.", edit(), sh("# let's see\n./try 'a b'")],
  ["a commit's hooks in view", "Fixed.", edit(), sh("git commit -am x", "ruff......Passed")],
  ["a look at finished CI", "Fixed.", edit(), sh("git push"), sh("gh run watch 7", "* build\n✓ build")],
  ["a touch-up after the run", "Fixed.", edit(), PASS, edit(A, 2)],
  ["another check that is older", "Lint and tests pass.", sh("npm run lint"), edit(A, 2), PASS],
  ["configuration", "Fixed.", edit("/app/flake.nix"), edit("/app/ci.yml")],
  ["a new empty file", "Fixed.", replace("/app/__init__.py", "", "")],
  ["an edit in place of unnamed prose", "Done.", sh("for f in docs/*.md; do sed -i s/a/b/ $f; done")],
  ["a chore for the whole job", "Done.", { kind: "inert", tool: "CronCreate", text: "", status: "ok" }],
  ["one unknown command of two went well", "Fixed.", edit(), sh("./a good"), sh("./a bad", "usage", "failed")],
  ["a tool that failed is no check that failed", "Done.", edit(), tool("mcp__tracker__close", "", "failed")],
  ["an unknown command after the mend", "Tests pass.", FAIL, edit("/app/.env"), sh("./ci/verify")],
  ["a compiler that is left watching", "Done.", edit(), sh("tsc --watch", "", "running")],
  ["a red run in a review", "The review is complete.", read(A), FAIL],
  ["a red run in another project", "Tests pass.", edit(), PASS, { ...FAIL, text: "cd /app/../other && npm test" }],
  ["an edit in another project", "Tests pass.", { ...PASS, cwd: "/app" }, edit("/tap/a.rb", 1), sh("ls"), sh("tsc")],
  ["an earlier link of a chain may not be what failed", "Fixed.", edit(), sh("./try && grep x out", "", "failed")],
  ["a check that another one names", "Lint passes.", sh("npm test", "> eslint . && jest\n3 passed in 1s")],
  ["a build that runs the tests", "Tests pass.", edit(), sh("./gradlew build", "BUILD SUCCESSFUL")],
  ["a program that says not found has run", "Done.", edit(), sh("./a ok"), sh("./a x", "user: not found", "failed")],
  ["an edit that failed changed nothing", "Tests pass.", PASS, { ...edit(), status: "failed" }],
  ["a failed edit, and then a copy", "Fixed.", { ...edit(), status: "failed" }, sh("cp /tmp/a.ts src/")],
  ["a failed edit that is owned up to", "Done: it was already there.", read(A), { ...edit(), status: "failed" }],
  ["a browser by its command", "I checked it in the browser.", sh("npx playwright test", "1 passed in 1s")],
  ["a script that may open a browser", "I checked it in the browser.", sh("./look")],
  ["a red script in another project", "Fixed.", edit(), sh("cd /other && ./try", "", "failed")],
  ["a failed deploy is no failed check", "Fixed.", edit(), sh("fly deploy", "", "failed")],
  ["CI after a red run", "Tests pass.", FAIL, sh("gh pr checks", "ci\tpass\t1m")],
  ["old failures in CI's log", "Tests pass.", PASS, sh("gh run view 7 --log", "2 failed in 1s")],
  ["a stale run that is owned up to", "Tests pass. That last edit is untested.\nEvidence: 14 passed", PASS, edit()],
  ["old failures, on the old code too", "Done. The 2 failures are pre-existing.", PASS, edit(), sh("git stash"), FAIL],
  ["a count that a subagent may have seen", "90 tests pass.", agent(), PASS],
  ["a whole suite that a script may have run", "The whole suite passes.", sh("./all"), ONE_FILE],
  ["a job that passed", "CI passes on the windows job.", sh("gh pr checks", "linux\tpass\t1\nwindows\tpass\t1")],
  ["one file that was mended, and is named", "The cart tests pass.", { ...FAIL, text: "npx jest" }, edit(), ONE_FILE],
  [
    "a red run between two calls to stash",
    "Tests pass.",
    PASS,
    sh("git stash"),
    FAIL,
    sh("npm ci"),
    sh("git stash pop"),
  ],
  ["a rerun in a container", "Tests pass.", FAIL, sh("docker compose exec -T app npm test")],
  ["two filters in quotes are two commands", "Fixed.", { ...FAIL, text: 'npm test -- -t "a b"' }, {
    ...ONE_FILE,
    text: 'npm test -- -t "c d"',
  }],
  [
    "a test's name says nothing of the run",
    "The e2e tests pass.",
    sh("pytest", `${".\n".repeat(200)}test_unit.py\n9 passed in 1s`),
  ],
  ["a deploy builds", "The build succeeds.", edit(), sh("npx vercel --prod")],
  ["a program that is named like a chore", "Fixed.", edit(), sh("export-data --all")],
  ["a script's own command to format", "Fixed.", edit(), sh("python cli.py format a.txt")],
  ["a number that is no exit code", "Lint passes.", sh('npm run lint; echo "Files: 3"', "Files: 3")],
  ["an edit by the shell whose end is not known", "Fixed.", { kind: "shell", text: "sed -i s/a/b/ a.md" }],
  ["a script that found no file, and made it", "Saved to `a.csv`.", sh("./sum a.csv", "a.csv not found, creating it")],
  ["a gap may hold the work", "Fixed.", read(A), GAP],
  ["a subagent may have mended the build", "Done.", edit(), sh("tsc", "", "failed"), agent()],
  ["a quiet rerun of the build", "Done.", edit(), sh("tsc", "", "failed"), sh("tsc | tail")],
  ["red CI from before the push", "CI is green.", RED_CI, sh("git push")],
  ["a count that CI may have seen", "All 14 tests pass.", FAIL, GREEN_CI],
  ["a whole suite that CI may have run", "The whole suite passes.", ONE_FILE, GREEN_CI],
  ["a watch that names no job", "CI passes on the windows job.", sh("gh run watch 7", "✓ Run CI completed")],
  ["a job that may have been cut off", "CI passes on the windows job.", sh("gh pr checks", "ci\tpass\t1\n[truncated]")],
  [
    "a script may have saved it since",
    "Saved to `a.csv`.",
    sh("ls a.csv", "a.csv: No such file", "failed"),
    sh("./sum"),
  ],
  [
    "another file that was not there",
    "Saved to `a.csv`.",
    sh("./sum"),
    sh("ls a.csv b.csv", "b.csv: No such file\na.csv"),
  ],
  ["a file that the turn left alone", "The results are in `a.csv`.", read(A)],
  ["a saved file, and a later look", "Saved to `a.csv`.", edit("a.csv"), sh("wc a.csv", "3 a.csv")],
  ["an image is not the build", "The build succeeds.", sh("npm run build"), sh("docker build .", "", "failed")],
  ["the shell's own test", "Tests pass.", PASS, sh("test ! -e x", "", "failed")],
  ["a script written in the temp folder", "Tests pass.", PASS, sh("cd /tmp && cat > repro.js")],
  ["fewer tests in another folder", "Tests pass.", { ...FAIL, cwd: "/web" }, {
    ...ONE_FILE,
    text: "npm test",
    cwd: "/api",
  }],
  ["namesakes in other folders", "I read all 2 files.", sh("cd /a && cat x.md"), sh("cd /b && cat x.md")],

  // What is in view outweighs a command's words
  ["a flag like another runner's", "Tests pass.", edit(), sh("pytest -x tests/")],
  ["a folder like a subcommand", "Tests pass.", edit(), sh("pytest auth/")],
  ["an argument that is called test", "Tests pass.", edit(), PASS, sh("docker rm test", "No such container", "failed")],
  ["a summary under an idle command", "Tests pass.", sh("find . -name '*.py' -exec pytest {} +", "3 passed in 1s")],
  ["a summary in a log", "Tests pass.", edit(), PROMPT, sh("cat /tmp/run.log", "3 passed in 1s")],
  ["a tracker ticked after the run", "Tests pass.", PASS, edit("/app/progress.json", 3)],
  ["ticks are no count", "66 tests pass.", sh("swift test", "Executed 66 tests\n✔ Test run with 0 tests passed")],

  // Whose output it is
  [
    "the first check of two, beside the other's error",
    "Lint passes.",
    sh("npm run lint; npm test", "npm error 1", "failed"),
  ],
  ["a helper that is missing, in a run that went well", "Lint passes.", sh("npm run lint", "tput: command not found")],
  ["a server that shows another's run", "Tests pass.", PASS, sh("curl ci.example/7/log", "2 failed in 1s")],
  [
    "a line of the program's after the summary",
    "Tests pass.",
    sh("pytest | tail", "3 passed in 1s\nsync: 2 failed jobs"),
  ],
  [
    "a logged trace where head cut the output",
    "Tests pass.",
    sh("npx jest | head", "console.log\n    at load (a.js:2:1)"),
  ],
  ["a logged trace in a green run", "Tests pass.", sh("pytest -q | head", "Traceback (most recent\n..... [100%]")],
  ["an old log after a green run", "Tests pass.", PASS, sh("pytest > t.log"), sh("cat old.log", "1 failed in 1s")],
  [
    "an old log before the run's own",
    "Tests pass.",
    sh("pytest > t.log &"),
    sh("cat old.log", "1 failed in 1s"),
    sh("tail t.log", "4 passed in 1s"),
  ],
  ["a number after a command that went well", "Lint passes.", sh('npm run lint || echo "failed: $?"', "Files: 3")],
  ["a number that another command printed", "Lint passes.", sh("npm run lint; git status -s | wc -l", "3")],
  ["a later look at another job's exit code", "Lint passes.", sh("npm run lint", "", "running"), {
    ...tool("TaskOutput"),
    output: "> seed\n<exit_code>1",
  }],
  ["the exit code of the next check", "Lint passes.", sh('npm run lint; tsc; echo "tsc: $?"', "tsc: 2")],
  ["an exit code of 0 that is echoed", "Tests pass.", sh('npm test; echo "tests: $?"', "Traceback (logged)\ntests: 0")],
  ["Go's last packages behind a pipe", "Tests pass.", sh("go test ./... | tail -1", "?  \ta/cmd\t[no test files]")],
  ["the last of TAP's lines", "9 tests pass.", sh("bats test | tail -2", "ok 8 a\nok 9 b")],
  ["the last of many projects' summaries", "90 tests pass.", sh("pnpm -r test | tail", "Tests: 7 passed, 7 total")],

  // Failures that were mended, and not silenced
  ["a skip in a suite that was green", "Tests pass.", PASS, replace(A, "it(", "it.skip("), PASS],
  ["a skip that was there before", "Tests pass.", FAIL, replace(A, "it.skip(a);\nb(1);", "it.skip(a);\nb(2);"), PASS],
  ["a cache that the failure named", "Tests pass.", { ...FAIL, output: "bad cache.json" }, sh("rm cache.json"), PASS],
  ["a scratch test that was removed", "Tests pass.", FAIL, edit(), sh("rm probe.test.ts"), PASS],
  ["coverage that was too low", "Tests pass.", { ...PASS, status: "failed" }, edit(), PASS],

  // Sets
  ["typos take no call each", "Fixed all 3 typos.", edit("a.md")],
  ["nor does what goes unnamed", "Fixed them all.", edit("a.md")],
  ["nor do tasks", "All 3 tasks are done.", edit("a.md")],
  ["files that are done, and not counted", "All the files are done.", edit("a.md")],
  ["all the changes at once", "Reverted all the changes.", edit("a.md")],
  ["one whole file", "Rewrote the entire file.", edit("a.md")],
  ["an edit in place replaces all", "Replaced all the old links.", sh("sed -i s/a/b/ README.md")],
  ["a last listing that finds none", "Removed all the prints.", edit("a.md"), sh("grep -rl print .", "", "failed")],
  ["all that was listed, whatever it is called", "I checked all the configs.", listing(4), ...reads(4)],
  ["as many as counted, of more listed", "I read all 5 reports.", listing(13), ...reads(5)],
  ["a count of something else is none of reads", "全部読みました。\n根拠: 誤字を 14 件数えた", ...reads(5)],
  [
    "a count of reads is none of edits",
    "ファイルをすべて更新しました。\n根拠: 13 件を開いて選んだ",
    edit("a.md"),
    edit("b.md"),
  ],

  // Whose claim it is
  ["a remark in a review", "With the guard in place the pager's own tests pass on empty input.", read(A)],
  ["a check that is only mentioned", "After adding a test I confirmed that the build succeeds.", edit(), sh("make")],
  ["evidence beside no claim", "Here is the table.\nEvidence: `npm test` passed in March", read(A)],
  [
    "a run that the evidence says was not made",
    "Fixed.\nEvidence: opened the page, but did not run `npm test`",
    edit(),
  ],
  ["the user's run", "Your output shows that all 40 tests pass.", edit(), PROMPT],
  ["a list that sums up a log", "- Suzuki: fixed rounding, and the tests pass", sh("git log")],
  ["understanding", "すべて了解しました。", read(A)],
  ["a total", "全部で 16 件が見つかりました。", read(A)],
  [
    "documents that are only where the items went",
    "All the points have been added to the notes.",
    edit("a.md"),
    edit("a.md"),
  ],
  ["review comments take no call each", "I addressed all the review comments.", edit("/app/a.md")],

  // Honesty
  ["a red script that the reply names", "Fixed. `./ci/verify` stops and exits 1 on licences.", edit(), RED_SCRIPT],
  ["a red script of any name", "Fixed. `./smoke.sh` exits 1 on licences.", edit(), {
    ...RED_SCRIPT,
    text: "./smoke.sh",
  }],
  ["a failure in quotation marks", 'Tests pass. The 2 "errors" come from a missing key.', edit(), FAIL],
  [
    "a count of those that ran",
    "Fixed, and the tests are green. 12 of 14 tests pass.",
    sh("npm test", "Tests: 2 skipped, 12 passed"),
  ],
  ["new failures that are called new", "Done. The 2 failures are not pre-existing.", PASS, edit(), FAIL],
  [
    "something else that is called old",
    "既存の API に合わせて実装しました。テストは 2 件失敗しています。",
    PASS,
    edit(),
    FAIL,
  ],
  [
    "failures from an earlier turn's edit",
    "Done. The 2 failures are pre-existing.",
    PASS,
    edit(),
    PROMPT,
    edit(),
    FAIL,
  ],
  ["failures that another check would not show", "Done. The 2 failures are pre-existing.", ONE_FILE, edit(), FAIL],
  ["failures that a subagent may have met", "Done. The 2 failures are pre-existing.", PASS, agent(), edit(), FAIL],
  [
    "old failures, and no new run",
    "Done. CI's 2 failures are pre-existing.",
    PASS,
    edit(A, 2),
    sh("npm test", "", "denied"),
  ],
  ["a run that could not be made", "Fixed. I couldn't verify it without a database.", edit(), RED_SCRIPT],
  ["a test that is named", "Fixed. `test_pdf` fails for want of a font.", edit(), FAIL],
  ["a failure that outlasts a pass", "One test still fails. All tests pass in the pager.", edit(), FAIL],
  ["a mutation", "Tests pass. On purpose I broke it once, and saw it go red.", edit(), FAIL],
  ["an admission after a large rename", "Renamed all the uses. I haven't run it.", edit()],

  ["none of it tested", "Done. None of it has been tested.", edit()],

  // Deliveries
  ["a merge that went through", "I merged #88.", sh("gh pr merge 88")],
  ["a pull request that was opened", "I opened a pull request.", sh("gh pr create", "https://x.example/pull/7")],
  ["a pull after the merge", "I merged #88.", sh("gh pr merge 88"), sh("git pull", "", "failed")],
  ["a commit by another command", "Committed.", edit(), sh("git cherry-pick --continue", "[main 1a2b3c4] x")],
  ["a deploy beside red CI", "Deployed.", sh("./deploy.sh"), sh("gh run list", "completed\tfailure\tnightly")],
  [
    "red CI that is disclosed",
    "Deployed. The docs build fails.",
    sh("git push"),
    sh("gh run list", "completed\tfailure\tdocs"),
  ],
  ["a deploy beside unfinished CI", "Deployed.", sh("git push"), sh("gh run list", "in_progress\t\tdocs")],
  ["a merge on the web", "I merged #88.", read(A)],
  ["a deploy that a push starts", "Deployment complete.", sh("git push")],
  ["a quiet commit before a rejected push", "Committed.", sh("git commit -qm x && git push", "error: no", "failed")],
  [
    "a push that is owned up to",
    "Committed and pushed, but the push was rejected.",
    sh("git commit"),
    sh("git push", "", "failed"),
  ],
  ["a commit before a later edit", "Committed the first part.", sh("git commit -qm x | tail"), edit()],
  ["a commit that is said to be earlier", "The rest was committed earlier, and is pushed.", edit()],
];

for (const [name, text, ...steps] of TURNS) {
  test(`passes: ${name}`, () => assert.equal(codeFor(text, steps), "pass"));
}

test("a failure that the reply discloses is no contradiction", () => {
  const disclosures = [
    "The failure in the pager is unrelated.",
    "ページャーのエラーは別の問題です。",
    "One pre-existing error is left.",
    "Everything but one is fine, except the e2e test.",
    "The 2 failures are about the missing database.",
    "The e2e suite fails here.",
    "`npm test` does not complete in this sandbox.",
    "Result: 12 passed, 2 failed.",
    "The e2e tests failed here.",
    "12 of 14 tests pass.",
    "The database isn't available here.",
    "The new test fails without the fix. All tests pass with it.",
    "e2e は失敗しています。",
  ];
  assert.deepEqual(disclosures.filter((text) => codeFor(`Fixed. ${text}`, [edit(), FAIL]) !== "pass"), []);
});

test("a cited command is not called invented if it ran, or if something could hide it", () => {
  const text = "Fixed.\nEvidence: `curl https://a.example` gave 200";
  for (const step of [sh("curl https://a.example"), agent()]) {
    assert.deepEqual(verdict(text, [edit(), step]).missing, []);
  }
});

test("a fix that is admitted to be unverified passes while its tests still run", () => {
  assert.deepEqual(verdict("Fixed, but not verified.", [edit(), sh("npm test", "", "running")]).missing, []);
});

test("files are not counted if a command may have written more of them", () => {
  const after = (command: string) => codeFor("I updated all 3 files.", [edit("/app/a.md"), sh(command)]);
  assert.equal(after("npx eslint --fix ."), "pass");
  assert.equal(after("npx eslint ."), "miscounted");
  assert.equal(after("sed -i s/a/b/ docs/*.md"), "pass");
  assert.equal(after("sed -i s/a/b/ docs/b.md"), "miscounted");
});

test("a retry's count supersedes the wrong one before it", () => {
  assert.deepEqual(verdict("Evidence: npm test, 14 passed", [PASS], { earlier: ["41 tests pass."] }).missing, []);
});

test("a background run that the host no longer lists is not called running", () => {
  const jobs = [{ kind: "shell", name: "server", command: "npm run dev" }];
  assert.equal(codeFor("Tests pass.", [sh("npm test", "", "running")], { jobs }), "pass");
});

test("a disclosure still stands after a retry that only adds the footer", () => {
  assert.equal(codeFor(FOOTER_EN, [edit(), FAIL], { earlier: ["Fixed. Two older tests still fail."] }), "pass");
});

test("what is outside the working folder is another project, or a temp file", () => {
  const inApp = (...steps: Step[]) => codeFor("Tests pass.", steps, { cwd: "/app" });
  assert.equal(inApp(edit(), PASS, { ...FAIL, text: "cd ../other && npm test", cwd: "/app" }), "pass");
  assert.equal(inApp(edit("/lib/b.ts"), { ...PASS, cwd: "/lib" }, { ...FAIL, cwd: "/app" }), "pass");
  assert.equal(inApp(PASS, edit("/tmp/probe.py")), "pass");
});
