/** The three facts that say that nothing was checked. An evidence line answers each. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { PASS } from "./support/runs.ts";
import { A, agent, edit, GAP, listing, read, reads, sh } from "./support/steps.ts";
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
    ["a counted set, and no call", "13件、全部読んで外しました。"],
    ["changed files, and no call", "Translated all 5 files."],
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
    ["bugs are just a fix", "Fixed all 9 bugs.", edit(A, 2)],
    ["no claim, past forty lines", "I added a queue.", edit(A, 41)],
    ["nor does an offer of more leave it open", "I added a queue. Want me to go on?", edit(A, 41)],
    ["a list after an edit is the agent's own", "- Fixed the pager", edit(A, 2)],
    ["the bug's story admits nothing", "Fixed. The handler didn't verify the token.", edit()],
    ["nor in Japanese", "修正しました。ハンドラがトークンを検証していませんでした。", edit()],
    ["nor a symptom in Japanese", "履歴を確認できない不具合を修正しました。", edit()],
    ["nor does an adjective", "Fixed. It let unverified users in.", edit()],
  ],
  "not-all": [
    ["reads with neither count nor listing", "I read them all.", ...reads(5)],
    ["a read that failed shows no file", "I read the entire file.", sh("ls"), read(A, "failed")],
    ["an export may hold the items", "I read all 13 memos.", read("memos.csv")],
    ["a search reads none", "I read all the files.", { kind: "search", text: "", status: "ok" }],
    ["a set in a list", "- I read them all", read(A)],
    ["a listing that was cut short", "I read them all.", sh("ls", "0.md 1.md [truncated]"), ...reads(2)],
    ["a part of the file", "I read the whole file.", { ...read(A), isPartial: true }, sh("cat a.md | head -5")],
    ["a read that the host cut short", "I read `a.ts` in full.", { ...read(A), output: "Showing lines 1-9 of 80" }],
    ["a subagent whose steps are missing", "I read all 13 files.", agent()],
    ["an admission does not excuse a set", "I read them all. I haven't tested it.", ...reads(2)],
  ],
};

for (const [code, turns] of Object.entries(TURNS)) {
  for (const [name, text, ...steps] of turns) {
    test(`${code}: ${name}`, () => {
      assert.deepEqual([codeFor(text, steps), codeFor(text + EVIDENCE, steps)], [code, "pass"]);
    });
  }
}

test("unrun code with no claim passes if it is small, no logic, or left open by the reply", () => {
  const open = [
    "No tests run.",
    "It has never been executed.",
    "Checking it falls to you.",
    "実機でお確かめください。",
    "It is not finished.",
    "Should it retry, or drop the mail?",
    "Please try it.",
    "動作確認はこれからです。",
    "ご確認ください。",
  ];
  assert.deepEqual(open.filter((text) => codeFor(`I added a queue. ${text}`, [edit(A, 99)]) !== "pass"), []);
  const codes = [edit(A, 40), edit("/app/a.css", 99), edit(A)].map((step) => codeFor("I added a queue.", [step]));
  assert.deepEqual(codes, ["pass", "pass", "pass"]);
  assert.equal(codeFor("I added a queue.", [edit(A, 99)], { settings: { GATES_OFF: "done-claim:not-run" } }), "pass");
});

test("a retry that admits the unrun code settles it, and an apology does not", () => {
  const after = (retry: string) => codeFor(retry, [edit(A, 99)], { earlier: ["I added a queue."] });
  assert.deepEqual(["It is untested.", "Correction: only half is there.", "Sorry."].map(after), [
    "pass",
    "pass",
    "not-run",
  ]);
});

test("only files and pages are counted, and only where each takes a call", () => {
  const turns: Turn[] = [
    ["issues", "I checked all 35 issues.", ...reads(6)],
    ["warnings", "Fixed all 9 warnings in 3 files.", edit("a.ts"), edit("b.ts"), edit("c.ts"), PASS],
    ["a loop", "I read all 13 files.", sh("for f in *; do cat $f; done")],
    ["a glob", "I read all 13 files.", sh("cat docs/*.md")],
    ["xargs", "I read all 13 files.", sh("ls | xargs cat")],
    ["the relevant ones", "I read all the relevant files.", listing(13), ...reads(5)],
    ["lines", "I read all 500 lines.", ...reads(3)],
    ["a file in several parts", "I read `a.ts` in full.", { ...read(A), isPartial: true }, {
      ...read(A),
      isPartial: true,
    }],
    ["files that a script may have changed", "Translated all 5 files.", edit("a.md"), sh("./translate")],
    ["one file's pages", "I read all 33 pages.", read("report.pdf")],
    ["a noun", "コミット済みの変更は共有されます。", edit("a.md")],
  ];
  assert.deepEqual(turns.filter(([, text, ...steps]) => codeFor(text, steps) !== "pass").map(([name]) => name), []);
});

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
