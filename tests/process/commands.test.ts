/** check, rules, --help and --version. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { test } from "node:test";
import { copyFive, copySet, newFolder, run, write } from "../support/process.ts";
import { FOOTER_GATE, RUNNER, URL_GATE } from "../support/project.ts";
import { FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";
import { read } from "../support/user.ts";

const saved = (content: string | Uint8Array) => write(join(newFolder(), "reply.md"), content);

test("check exits 2 with the reason on a block, and 0 in silence on a pass", async () => {
  const blocked = await run(RUNNER, ["check"], { input: LINK });
  assert.deepEqual([blocked.code, blocked.stdout.includes(LINK)], [2, true]);
  const passed = await run(RUNNER, ["check", saved(`\ufeff${LONG_EN}\r\n${FOOTER_EN.replaceAll("\n", "\r\n")}\r\n`)]);
  assert.deepEqual([passed.code, passed.stdout], [0, ""]);
});

test("check --json gives each gate's verdict", async () => {
  const { blocked, verdicts } = JSON.parse((await run(RUNNER, ["check", "--json"], { input: LINK })).stdout);
  const missing = verdicts.map(({ gate, missing }: { gate: string; missing: string[] }) => [gate, ...missing]);
  assert.deepEqual([blocked, missing], [true, [["url-account", LINK], ["footer"], ["done-claim"]]]);
});

const ERRORS: [string[], RegExp][] = [
  [["check", "nowhere.md"], /nowhere\.md/],
  [["check", saved(Buffer.from(`\ufeff${LINK}`, "utf16le"))], /utf-8|not valid/i],
  [["check", "a.md", "b.md"], /"b\.md"/],
  [["instal"], /"instal"/],
  [["--exit2"], /--exit2/],
  [["install", "--host", "cursor"], /claude, codex.*"cursor"/],
];

test("errors exit 1 and name the cause", async () => {
  for (const [args, cause] of ERRORS) {
    const { code, stderr } = await run(RUNNER, args);
    assert.equal(code, 1, args.join(" "));
    assert.match(stderr, cause);
  }
});

test("--help lists the commands that the file has, and --version its version", async () => {
  assert.doesNotMatch((await run(URL_GATE, ["--help"])).stdout, /whose URL/);
  assert.match((await run(RUNNER, ["whose", "--help"])).stdout, /doctor[^]*whose URL/);
  assert.match((await run(FOOTER_GATE, ["--version"])).stdout, /^\d+\.\d+\.\d+\n$/);
});

test("without .tools/, its commands exit 1 and name what is missing, and no reason offers them", async () => {
  for (const script of [copyFive(newFolder()), URL_GATE]) {
    for (const args of [["log", "--days", "1"], ["--json", "replay", "."], ["--host=pi", "doctor"], ["whose", LINK]]) {
      const { code, stderr } = await run(script, args);
      assert.equal(code, 1);
      assert.match(stderr, /need run-gates\.ts .* with the \.tools folder/);
    }
    assert.doesNotMatch((await run(script, ["check"], { input: LINK })).stdout, /whose/);
  }
});

test("flags may stand before the command", async () => {
  const home = newFolder();
  const settings = write(join(home, ".claude/settings.json"), '{ "list": [1, 2] }');
  for (const host of ["codex", "claude"]) {
    assert.equal((await run(RUNNER, ["--host", host, "install"], { home })).code, 0);
  }
  assert.match(read(settings), /^\{ "list": \[1, 2\],/);
});

test("a gate that is off, or that states no rules, has no section in the rules", async () => {
  const runner = copySet(newFolder());
  write(runner, read(runner).replace("doneClaim.gate,", '$&{ name: "mine", judge: doneClaim.judge },'));
  const { stdout } = await run(runner, ["rules"], { env: { GATES_OFF: "footer" } });
  assert.deepEqual(stdout.match(/^### .*/gm), ["### url-account", "### done-claim"]);
});

test("the rules have the current settings and the off switch, and the start of a session gets the same", async () => {
  const env = { GATES_USER: "Lead", GATES_FOOTER_MIN_CHARS: "321", GATES_ACCOUNTS: "a.example/x=me" };
  const { stdout } = await run(RUNNER, ["rules"], { env });
  const parts = ["Next for Lead:", "次に Leadがすること:", "321", "a.example/x=me", "whose", "GATES_OFF=1"];
  assert.deepEqual(parts.filter((part) => !stdout.includes(part)), []);
  assert.equal((await run(RUNNER, [], { env, input: { hook_event_name: "SessionStart" } })).stdout, stdout);
});

test("the rules are in the language of GATES_LANG, else of the locale, else in English", async () => {
  const headingUnder = async (env: Record<string, string>) =>
    (await run(RUNNER, ["rules"], { env })).stdout.match(/^## .*/gm);
  assert.deepEqual(await headingUnder({ LANG: "ja_JP.UTF-8", GATES_LANG: "en" }), ["## Reply rules"]);
  assert.deepEqual(await headingUnder({ LANG: "ja_JP.UTF-8" }), ["## 返答のルール"]);
  assert.deepEqual(await headingUnder({ LANG: "de_DE.UTF-8" }), ["## Reply rules"]);
});
