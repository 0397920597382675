/** The shape that the project promises. */
import assert from "node:assert/strict";
import { copyFileSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gates } from "../run-gates.ts";
import { copySet, exec, IS_DENO, newFolder, payload, run, RUNTIME, stop, write } from "./support/process.ts";
import { GATE_FILES, hostBlock, ROOT } from "./support/project.ts";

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

test("the runner is within 40 lines and lists the gates", () => {
  assert.ok(source("run-gates.ts").trimEnd().split("\n").length <= 40);
  assert.deepEqual(gates.map((gate) => `${gate.name}-gate.ts`), GATE_FILES);
});

test("the gates import only node: built-ins, and none that reaches the network", () => {
  const used = GATE_FILES.flatMap((file) =>
    source(file).match(/(?<=getBuiltinModule\(|import\(|^import .*|require\()"[^"]*"/gm) ?? []
  );
  const allowed = ["child_process", "fs", "os", "path", "sqlite", "util"].map((name) => `"node:${name}"`);
  assert.deepEqual([...new Set(used)].sort(), allowed);
});

test("one version stands everywhere", () => {
  for (const file of GATE_FILES) {
    assert.deepEqual(source(file).match(/(?<=stop-gates |VERSION = ")\d[\d.]+/g), [version, version]);
  }
  assert.equal(JSON.parse(source(".claude-plugin/plugin.json")).version, version);
});

for (const [index, file] of GATE_FILES.entries()) {
  const bad = payload(gates[index]!.sample!({}));

  test(`${file} runs alone: renamed, through a symlink, in a CommonJS repo`, async () => {
    const folder = join(newFolder(), "My Tools 日本語");
    write(join(folder, "package.json"), { type: "commonjs" });
    copyFileSync(join(ROOT, file), join(folder, "gate.mts"));
    symlinkSync(join(folder, "gate.mts"), join(folder, "link.mts"));
    assert.equal((await stop(join(folder, "link.mts"), bad)).decision, "block");
  });

  test(`${file} does nothing when imported, even without permissions, or when bundled`, async () => {
    const folder = newFolder();
    copySet(folder);
    const importer = write(
      join(folder, "importer.ts"),
      `import "./${file}";\nimport "./run-gates.ts";\nconsole.log("mine");`,
    );
    const bundle = write(join(folder, "bundle.ts"), `${source(file)}\nconsole.log("mine");`);
    const imported = await exec([...IS_DENO ? RUNTIME.filter((flag) => flag !== "-A") : RUNTIME, importer], {
      input: bad,
    });
    assert.deepEqual([imported.stdout, imported.stderr, (await run(bundle, [], { input: bad })).stdout], [
      "mine\n",
      "",
      "mine\n",
    ]);
  });
}

test("the test command fails if no test ran", { skip: IS_DENO }, async () => {
  const folder = newFolder();
  write(join(folder, "empty.test.ts"), "");
  const { code, stderr } = await run(join(ROOT, "tests/tools/run-tests.ts"), [folder]);
  assert.deepEqual([code, /No test ran/.test(stderr)], [1, true]);
});

test("the demo shows a block and then a pass", async () => {
  const { code, stdout } = await run(join(ROOT, "tests/tools/demo.ts"), []);
  assert.equal(code, 0);
  assert.match(stdout, /blocks it[^]*\[FOOTER\][^]*passes it/);
});
