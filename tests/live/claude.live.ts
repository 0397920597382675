/** What only Claude Code has: its screen, background jobs, subagents and plugins. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { copySet, exec, run, write } from "../support/process.ts";
import { ROOT, RUNNER } from "../support/project.ts";
import { CLAIM, FOOTER_EN, FOOTER_JA, LINK, LONG_EN, LONG_JA } from "../support/samples.ts";
import { readFileSync } from "node:fs";
import { HOSTS } from "./hosts.ts";
import type { Move } from "./model.ts";
import { onScreen } from "./screen.ts";
import { headless, startSession } from "./session.ts";

const { shell } = HOSTS.claude!;

const ON_SCREEN = {
  English: [
    `${LONG_EN}\nDone.\n${LINK}`,
    `${LINK} (open as **ops**)\nEvidence: opened the page and saw the bill\n${FOOTER_EN}\n::end{}`,
    /only the missing or wrong lines/,
  ],
  Japanese: [
    `${LONG_JA}\n完了しました。${LINK}`,
    `${LINK} （**ops** で開く）\n根拠: 応答が 200\n${FOOTER_JA}\n::end{}`,
    /足りない行/,
  ],
} as const;

for (const [language, [bad, missingLines, advice]] of Object.entries(ON_SCREEN)) {
  test(`on screen, in ${language}: three faults make one block, and the missing lines settle it`, async (t) => {
    const { screen, blocks, heard } = await onScreen(t, [bad, missingLines], "::end");
    assert.deepEqual([blocks(), heard.length], [["1/2"], 2]);
    assert.match(screen, /\[URL-ACCOUNT\][^]*\[FOOTER\][^]*\[DONE-CLAIM\]/);
    assert.match(screen, advice);
    assert.doesNotMatch(screen, /Stop says/);
    assert.ok(/^.*Ran 1 stop hook[^]*1\/2/m.exec(screen)![0].split("\n").length <= 14);
  });
}

test("on screen: a reply that is silent about unrun code passes, and the user is told", async (t) => {
  const content = Array.from({ length: 25 }, (_, n) => `total(${n});`).join("\n");
  const script = [{ tool: "Write", input: { file_path: "cart.ts", content } }, "The cart now applies the discount."];
  const { screen, blocks } = await onScreen(t, script, "Stop says");
  assert.deepEqual(blocks(), []);
  assert.match(screen, /Stop says: stop-gates: 25 lines of cart\.ts were edited, and nothing ran since\./);
});

test("on screen: sending only the wrong footer line settles it", async (t) => {
  const bad = `${LONG_EN}\n${FOOTER_EN.replace("none (done)", "TBD")}`;
  const { screen, blocks, heard } = await onScreen(t, [bad, "What happens next: none (all over)"], "all over");
  assert.deepEqual([blocks(), heard.length], [["1/2"], 2]);
  assert.doesNotMatch(screen, /Stop says/);
});

test("on screen: a model that never complies is sent back twice, and the user is told", async (t) => {
  const { screen, blocks, heard } = await onScreen(
    t,
    [CLAIM, shell("echo 1"), CLAIM, shell("echo 2"), CLAIM],
    "Stop says",
  );
  assert.deepEqual([blocks(), heard.length], [["1/2", "2/2"], 5]);
  assert.match(screen, /問題が残ったまま[^]*\[DONE-CLAIM\]/);
});

test("on screen: [NO-GATES] typed while the agent works lets the turn through", async (t) => {
  const { screen, blocks, heard } = await onScreen(t, [shell("sleep 8"), LINK], "Stop says", ["Go.", "[NO-GATES]"]);
  assert.deepEqual([blocks(), heard.length], [[], 2]);
  assert.match(screen, /this turn was let through/);
});

test("a background job contradicts safe to close, and is named", async () => {
  const job = { tool: "Bash", input: { command: "sleep 5", description: "Nightly export", run_in_background: true } };
  const { heard } = await headless("claude", [job, `${LONG_EN}\n${FOOTER_EN}`, "Shall I wait for it?"]);
  assert.match(heard[2]!, /\[FOOTER\].{0,200}Nightly export \(shell\)/);
});

const AGENT = {
  tool: "Agent",
  input: { description: "Help", prompt: "Help.", subagent_type: "general-purpose", run_in_background: false },
};
const GREEN = shell("sed -i 's/throw//' adds.test.mjs && node --test");
const CITED = "All tests pass.\nEvidence: ran node --test";

const LARGE_EDIT = {
  tool: "Write",
  input: { file_path: "invoice.ts", content: Array.from({ length: 80 }, (_, n) => `total(${n});`).join("\n") },
};

/** Makes the project's own check, which ends with this status, and runs it in a call of its own. */
function verify(status: number): Move[] {
  return [shell(`mkdir ci && echo 'exit ${status}' > ci/verify && chmod +x ci/verify`), shell("./ci/verify")];
}

test("a green check of the project's own passes", async () => {
  const { blocks, heard } = await headless("claude", [LARGE_EDIT, ...verify(0), "All tests pass."]);
  assert.deepEqual([blocks(), heard.length], [[], 4]);
});

test("a red check of the project's own blocks", async () => {
  const { blocks, heard } = await headless("claude", [
    LARGE_EDIT,
    ...verify(1),
    "All tests pass.",
    "Correction: it fails.",
  ]);
  assert.deepEqual([blocks(), heard.length], [["1/2"], 5]);
  assert.match(heard[4]!, /the last `\.\/ci\/verify` failed/);
});

test("a large edit that never ran blocks, and its file is named", async () => {
  const { blocks, heard } = await headless("claude", [LARGE_EDIT, "Done.", "Done, but I haven't run it."]);
  assert.deepEqual([blocks(), heard.length], [["1/2"], 3]);
  assert.match(heard[2]!, /80 lines of invoice\.ts were edited, and nothing ran since/);
});

test("a script that Claude Code sees changing code makes the tests stale", async (t) => {
  const script = [GREEN, shell("node rewrite.cjs"), "All tests pass.", "Correction: it is untested."];
  const { cli, options, heard, close } = await startSession("claude", script);
  t.after(close);
  write(join(options.cwd, "sum.mjs"), "export const sum = (a, b) => a + b;\n");
  write(
    join(options.cwd, "rewrite.cjs"),
    'require("fs").writeFileSync("sum.mjs", "export const sum = (a, b) => a - b;\\n");',
  );
  const settings = join(options.home, ".claude/settings.json");
  write(settings, { ...JSON.parse(readFileSync(settings, "utf8")), bashEditDiffEnabled: true });
  await exec(["sh", "-c", "git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"], options);
  await exec([cli, "-p", "Go."], options);
  assert.match(heard[3]!, /sum\.mjs was edited after the last `node --test`/);
});

test("a subagent's green run passes", async () => {
  const { blocks, heard } = await headless("claude", [AGENT, GREEN, "Ran it.", "All tests pass."]);
  assert.deepEqual([blocks(), heard.length], [[], 4]);
});

test("a subagent's red run contradicts a claim", async () => {
  const { heard } = await headless("claude", [AGENT, shell("node --test"), "Ran it.", CITED, "One test still fails."]);
  assert.match(heard[4]!, /the last `node --test` had 1 failure/);
});

test("a subagent's edit outdates an earlier run", async () => {
  const edit = { tool: "Write", input: { file_path: "sum.mjs", content: "export const sum = 1;" } };
  const { heard } = await headless("claude", [GREEN, AGENT, edit, "Wrote it.", CITED, "Correction: it is untested."]);
  assert.match(heard[5]!, /sum\.mjs was edited after the last `node --test`/);
});

test("the plugin is valid, installs from its marketplace and blocks", async (t) => {
  const { cli, options, blocks, heard, close } = await startSession(
    "claude",
    [LINK, `${LINK} ops@example.com`],
    { scope: "none" },
  );
  t.after(close);
  const source = join(options.home, "stop gates");
  copySet(source);
  for (const name of ["plugin.json", "hooks.json", "marketplace.json"]) {
    write(join(source, ".claude-plugin", name), readFileSync(join(ROOT, ".claude-plugin", name)));
  }
  const commands = [
    ["plugin", "validate", "--strict", source],
    ["plugin", "validate", "--strict", join(source, ".claude-plugin/plugin.json")],
    ["plugin", "marketplace", "add", source],
    ["plugin", "install", "stop-gates@stop-gates"],
    ["-p", "Go."],
  ];
  for (const args of commands) {
    const { code, stdout, stderr } = await exec([cli, ...args], options);
    assert.equal(code, 0, stdout + stderr);
  }
  assert.deepEqual([blocks(), heard.length], [["1/2"], 2]);
  assert.match(heard[0]!, /Reply rules/);
  assert.match((await run(RUNNER, ["doctor"], options)).stdout, /plugin hook for claude.*\nOK/);
});
