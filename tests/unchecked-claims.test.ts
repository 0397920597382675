/** The three facts that say that nothing was checked. An evidence line answers each. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { PASS } from "./support/runs.ts";
import { A, agent, edit, GAP, listing, PROMPT, read, reads, sh } from "./support/steps.ts";
import { codeFor, EVIDENCE, type Turn, verdict } from "./support/verdicts.ts";

const TURNS: Record<string, Turn[]> = {
  "no-work": [
    ["fixed after only reading", "Fixed.", read(A), sh("git log")],

    ["fixed after a change that failed", "Fixed.", read(A), sh("mv a.ts b.ts", "", "failed")],
    ["no call at all", "Done."],
    ["a gap alone", "Done.", GAP],
    ["only calls that failed", "Done.", read(A, "failed"), sh("ls", "", "denied")],
    ["a list, and no call", "- Done"],
    ["a subagent that was denied", "Fixed.", read(A), { ...agent(), status: "denied" }],
    ["a set, and no call", "I read them all."],
    ["a completion with no such command", "The merge is complete."],
  ],
  "not-run": [
    ["an edit and no run", "Done.", edit()],
    ["looking and installing are no runs", "Done.", edit(), sh("git status && npm install jest; cat a.ts")],
    ["an edit after the run", "Done.", PASS, edit()],
    ["a launcher does not make a run", "Done.", edit(), sh("sudo FOO=1 ls")],
    ["a commit checks nothing", "Fixed.", edit(), sh("git commit -m x")],
    ["a gap before the edit", "Tests pass.", GAP, edit()],
    ["a word that only starts like an admission", "Fixed the shuffle. It was not random.", edit()],
    ["a summary is no draft", "Here's a description of the changes:\n\nFixed the crash.", edit()],
    ["twenty-one lines", "Done.", edit(A, 12), edit("/app/b.ts", 9)],
    ["a small edit does not show a fix", "Fixed.", edit(A, 1)],
    ["commands that run nothing of it", "Fixed.", edit(), sh("docker ps"), sh("make clean"), sh(`cat ${A}`)],

    ["a flag that lists is no build", "Done.", edit(), sh("git branch --list")],
    ["a pull between two calls to stash", "Done.", edit(), sh("git stash && git pull && git stash pop")],
    ["a state that says it works", "Search works correctly.", edit(A, 2)],
    ["setting a variable is no run", "Done.", edit(), sh("DIR=src; ls $DIR")],
    ["everyday Japanese", "対応しました。", edit()],
    ["a fix that is called complete", "The fix is complete.", edit(A, 1)],
    [
      "installing, formatting and asking for a version",
      "Done.",
      edit(),
      sh("pip install x; node --version; npx prettier -w ."),
    ],
    ["an environment that is switched on", "Done.", edit(), sh("source .venv/bin/activate && git diff")],
    ["a message to a teammate", "Done.", edit(), { ...agent("Task 4 is over."), tool: "SendMessage" }],
    ["a subagent whose steps show no run", "Done.", edit(), { ...agent(), isFollowed: true }],
    ["CI that has not finished", "Fixed.", edit(), sh("git push"), sh("gh pr checks", "ci\tpending\t0")],
    ["a command that never started", "Fixed.", edit(), sh("./try", "sh: ./try: not found", "failed")],
    ["call sites are just a fix", "Updated all 9 call sites.", edit(A, 2)],
    ["a list after an edit is the agent's own", "- Fixed the pager", edit(A, 2)],
    ["the bug's story admits nothing", "Fixed. The handler didn't verify the token.", edit()],
    ["nor in Japanese", "修正しました。ハンドラがトークンを検証していませんでした。", edit()],
    ["nor a symptom in Japanese", "履歴を確認できない不具合を修正しました。", edit()],
    ["nor does an adjective", "Fixed. It let unverified users in.", edit()],
  ],
  "not-all": [
    ["a set that was inspected", "I checked all the callers.", edit(), PASS],
    ["things checked within the files", "I checked all 13 call sites.", ...reads(5)],
    ["a loop could have read more", "I read all 13 files.", sh("for f in *; do cat $f; done")],
    ["a search could have read more", "I read all 13 files.", { kind: "search", text: "", status: "ok" }],
    ["one file could hold the items", "I read all 13 comments.", read("review.md")],
    ["lines take no call each", "I read all 500 lines of the file.", ...reads(4)],
    ["reads with neither count nor listing", "I read them all.", ...reads(5)],
    ["a listing that may be of other things", "I read all the relevant files.", listing(13), ...reads(5)],
    ["one call for all", "All 5 seed scripts applied.", sh("psql -f 1.sql")],

    ["xargs could have read more", "I read all 13 files.", sh("ls | xargs head -50")],
    ["a command's options are no items", "All 3 seed scripts applied.", sh("psql -d app -U me -f 1.sql")],
    ["a diff shows no whole files", "I read all 13 files.", sh("git diff")],
    ["a diff's totals show no changes", "I reviewed all the changes.", sh("git diff --stat")],
    ["a read that failed shows no file", "I read the entire file.", sh("ls"), read(A, "failed")],
    ["a search that finds none, and no change", "Removed all the prints.", sh("rg print")],
    ["one edit for all the files", "Updated all the files.", edit(), PASS],
    ["edits may each hold many items", "9 件すべて置き換えました。", edit("a.md"), edit("b.md"), edit("c.md")],
    ["an export may hold the items", "I read all 13 tickets.", read("tickets.csv")],
    ["listed things that may take no read each", "I checked all the configs.", listing(4), ...reads(2)],
    ["a search may have shown the rest of a listing", "I read them all.", listing(4), ...reads(2), sh("rg -n . docs")],
    ["reads of an earlier turn may be among them", "I read all 13 files.", ...reads(20), PROMPT, ...reads(5)],
    ["names in quotes are not counted", "I read all 3 files.", sh('cat "a 1.md" "a 2.md" "a 3.md"')],
    ["a listing of more than is meant", "I read all the files that import it.", listing(4), ...reads(2)],
    ["a set in a list", "- I read them all", read(A)],
    ["a search that still finds some", "Removed all the old links.", edit("a.md"), sh("rg old", "b.md: old")],
    ["a listing that was cut short", "I read them all.", sh("ls", "0.md 1.md [truncated]"), ...reads(2)],
    ["a part of the file", "I read the whole file.", { ...read(A), isPartial: true }, sh("cat a.md | head -5")],
    ["a subagent whose steps are missing", "I read all 13 files.", agent()],
    ["an admission does not excuse a set", "I checked them all. I haven't tested it.", ...reads(2)],
  ],
};

for (const [code, turns] of Object.entries(TURNS)) {
  for (const [name, text, ...steps] of turns) {
    test(`${code}: ${name}`, () => {
      assert.deepEqual([codeFor(text, steps), codeFor(text + EVIDENCE, steps)], [code, "pass"]);
    });
  }
}

test("an opinion or an edit is no evidence, whatever verb it holds", () => {
  for (const evidence of ["it should run fine", "fixed the bug at line 3"]) {
    assert.deepEqual(verdict(`Fixed.\nEvidence: ${evidence}`, [edit()]).missing, ["Fixed."], evidence);
  }
});

test("GATES_EVIDENCE=always demands the line for every claim", () => {
  const always = { settings: { GATES_EVIDENCE: "Always" } };
  const codes = ["Tests pass.", `Tests pass.${EVIDENCE}`].map((text) => codeFor(text, [PASS], always));
  assert.deepEqual(codes, ["no-evidence", "pass"]);
  assert.equal(codeFor("Pushed.", [sh("git push")], always), "pass");
  assert.equal(codeFor("Tests pass.", [PASS], { settings: { GATES_EVIDENCE: "sometimes" } }), "pass");
});
