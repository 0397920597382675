/** The shape that the project promises. */
import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gates } from "../../run-gates.ts";
import { CASE_FILES, casesIn } from "../support/cases.ts";
import { copySet, exec, newFolder, payload, run, stop, write } from "../support/process.ts";
import { GATE_FILES, hostBlock, ROOT } from "../support/project.ts";

const CASES = CASE_FILES.flatMap(casesIn);
const source = (file: string) => readFileSync(join(ROOT, file), "utf8");
const { version, dependencies, devDependencies } = JSON.parse(source("package.json"));

test("the top level is the card's", () => {
  const names = readdirSync(ROOT).filter((name) => !/^\.|^(node_modules|dist|package-lock\.json)$|\.tgz$/.test(name));
  const card = [...GATE_FILES, "run-gates.ts", "tests", "tsconfig.json", "deno.json", "package.json", "README.md"];
  assert.deepEqual(names.sort(), card.sort());
  assert.deepEqual([dependencies, Object.keys(devDependencies)], [undefined, ["typescript"]]);
});

test("the host blocks are identical", () => {
  assert.equal(
    new Set(GATE_FILES.map((file) => hostBlock(source(file)))).size,
    1,
    "run: npm run sync -- <edited gate>",
  );
});

for (const [index, file] of GATE_FILES.entries()) {
  const { name, sample } = gates[index]!;

  test(`with only ${name} left, the runner installs, blocks, logs and removes the entries made for all three`, async () => {
    const home = newFolder();
    const runner = copySet(newFolder());
    await run(runner, ["install"], { home });
    const removed = ["urlAccount", "footer", "doneClaim"].filter((_, at) => at !== index);
    const lines = source("run-gates.ts").split("\n");
    write(runner, lines.filter((line) => !removed.some((each) => line.includes(each))).join("\n"));
    for (const other of GATE_FILES.filter((each) => each !== file)) rmSync(join(runner, "..", other));

    assert.equal((await stop(runner, payload(sample!({})), { home })).decision, "block");
    assert.match((await run(runner, ["log"], { home })).stdout, new RegExp(`${name} +1`));
    assert.match((await run(runner, ["install"], { home })).stdout, /^Nothing to change[^]*^OK/m);
    await run(runner, ["uninstall"], { home });
    assert.doesNotMatch(readFileSync(join(home, ".claude/settings.json"), "utf8"), /hooks/);
  });
}

test("no stop loads .tools/", async () => {
  const runner = copySet(newFolder());
  write(join(runner, "../.tools/cli.ts"), 'console.log("loaded");');
  assert.equal((await stop(runner, payload("Hello."))).stdout, "");
});

test("the runner is within 40 lines and lists the gates", () => {
  assert.ok(source("run-gates.ts").trimEnd().split("\n").length <= 40);
  assert.deepEqual(gates.map((gate) => `${gate.name}-gate.ts`), GATE_FILES);
});

test("the gates use only these built-ins, and nothing that reaches the network", () => {
  const code = GATE_FILES.map(source).join("\n");
  const used = new Set(code.match(/(?<=getBuiltinModule\(|import\(|^import .*|require\()"[^"]*"/gm));
  const allowed = ["buffer", "child_process", "fs", "module", "os", "path", "querystring", "util", "v8"];
  assert.deepEqual([...used].sort(), allowed.map((name) => `"node:${name}"`));
  assert.doesNotMatch(code, /(?:getBuiltinModule|\bimport)\((?!")/, "a module whose name is computed");
  assert.doesNotMatch(
    code,
    /\bfetch\s*\(|globalThis\W{1,2}fetch|\b(?:WebSocket|EventSource|XMLHttpRequest)\b|\bDeno\.\w/,
  );
});

test("one version stands everywhere", () => {
  for (const file of GATE_FILES) {
    assert.deepEqual(source(file).match(/(?<=stop-gates |VERSION = "|^ {2}version: ")\d[\d.]+/gm), [
      version,
      version,
      version,
    ]);
  }
  assert.equal(JSON.parse(source(".claude-plugin/plugin.json")).version, version);
});

for (const [index, file] of GATE_FILES.entries()) {
  const bad = payload(gates[index]!.sample!({}));

  test(`${file} runs alone: renamed, through a symlink, in a CommonJS repo`, async () => {
    const folder = join(newFolder(), "My Tools 日本語");
    write(join(folder, "package.json"), { type: "commonjs" });
    write(join(folder, "gate.mts"), source(file).replaceAll("\n", "\r\n"));
    symlinkSync(join(folder, "gate.mts"), join(folder, "link.mts"));
    assert.equal((await stop(join(folder, "link.mts"), bad)).decision, "block");
  });

  test(`${file} judges alike when it is cut at the cut line, and then touches nothing outside itself`, async () => {
    const [above, ...below] = source(file).split(/^\/\/ ---- 8< ----/m);
    assert.equal(below.length, 1);
    assert.doesNotMatch(above!, /\bprocess\.(?!env`)[a-z]|\bimport\.meta|\bconsole\.log/);
    const cut = await import(pathToFileURL(write(join(newFolder(), "cut.mts"), above!)).href);
    const { judge, rules } = gates[index]!;
    for (const { text, context } of CASES) {
      assert.deepEqual(cut.judge(text, context).missing, judge(text, context).missing);
    }
    assert.equal(cut.gate.rules("ja", {}), rules!("ja", {}));
  });
}

test("the test command fails if no test ran", async () => {
  const folder = newFolder();
  write(join(folder, "empty.test.ts"), "");
  const { code, stderr } = await run(join(ROOT, "tests/tools/run-tests.ts"), [folder]);
  assert.deepEqual([code, /No test ran/.test(stderr)], [1, true]);
});

test("sync copies the host block, but not over an uncommitted edit", async () => {
  const cwd = newFolder();
  copySet(cwd);
  for (const file of ["tests/tools/sync.ts", "tests/support/project.ts"]) write(join(cwd, file), source(file));
  await exec(["sh", "-c", "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"], {
    cwd,
  });
  const blockOf = (file: string) => hostBlock(readFileSync(join(cwd, file), "utf8"));
  const remark = (file: string, words: string) =>
    write(join(cwd, file), readFileSync(join(cwd, file), "utf8").replace("// #endregion", `// ${words}\n$&`));
  const sync = (file: string) => run(join(cwd, "tests/tools/sync.ts"), [file], { cwd });

  remark("footer-gate.ts", "first");
  await sync("footer-gate.ts");
  assert.deepEqual(GATE_FILES.map((file) => blockOf(file).includes("// first")), [true, true, true]);
  remark("footer-gate.ts", "second");
  remark("done-claim-gate.ts", "mine");
  assert.match((await sync("footer-gate.ts")).stderr, /done-claim-gate\.ts has an uncommitted edit/);
  assert.deepEqual(GATE_FILES.map((file) => /second|mine/.exec(blockOf(file).slice(-60))?.[0]), [
    undefined,
    "second",
    "mine",
  ]);
});

test("the demo shows a block and then a pass", async () => {
  const { code, stdout } = await run(join(ROOT, "tests/tools/demo.ts"), []);
  assert.equal(code, 0);
  assert.match(stdout, /blocks it[^]*\[FOOTER\][^]*passes it/);
});
