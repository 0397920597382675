/** A gate copied into someone's own project, under the tools that such a project has. It needs the registry. */
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { copySet, exec, newFolder, payload, write } from "../support/process.ts";
import { GATE_FILES } from "../support/project.ts";
import { LINK } from "../support/samples.ts";

const cwd = newFolder();
const tool = (name: string) => join(cwd, "node_modules/.bin", name);
copySet(cwd);
execFileSync("npm", ["install", "--silent", "typescript@7", "@types/node@24", "esbuild"], { cwd });

test("each gate, whole or cut, type-checks under what `tsc --init` writes", () => {
  for (const file of GATE_FILES) {
    write(join(cwd, `cut-${file}`), readFileSync(join(cwd, file), "utf8").split("// ---- 8< ----")[0]!);
  }
  execFileSync(tool("tsc"), ["--init"], { cwd });
  const flags = ["--noEmit", "--types", "node", "--allowImportingTsExtensions"]; // the last is for the runner
  const { status, stdout } = spawnSync(tool("tsc"), flags, { cwd, encoding: "utf8" });
  assert.deepEqual([status, stdout], [0, ""]);
});

test("each gate, whole or cut, passes the recommended rules of ESLint and typescript-eslint", () => {
  const folder = newFolder(); // of its own, since typescript-eslint takes an older TypeScript
  const packages = ["eslint", "@eslint/js", "typescript-eslint", "typescript@5"];
  execFileSync("npm", ["install", "--silent", "--prefix", folder, ...packages]);
  write(
    join(folder, "eslint.config.mjs"),
    `import js from "@eslint/js";
    import ts from "typescript-eslint";
    export default [js.configs.recommended, ...ts.configs.recommended];`,
  );
  const files = GATE_FILES.flatMap((file) => {
    const source = readFileSync(join(cwd, file), "utf8");
    return [write(join(folder, file), source), write(join(folder, `cut-${file}`), source.split("// ---- 8< ----")[0]!)];
  });
  const eslint = join(folder, "node_modules/.bin/eslint");
  const { status, stdout } = spawnSync(eslint, ["--no-inline-config", ...files], { cwd: folder, encoding: "utf8" });
  assert.deepEqual([status, stdout], [0, ""]);
});

for (const flags of [[], ["--minify"], ["--format=cjs"]]) {
  test(`bundled with ${flags[0] ?? "no flag"}, the gates run nothing and offer no command of theirs`, async () => {
    const imports = GATE_FILES.map((file, index) => `import { judge as judge${index} } from "./${file}";`);
    const use = `console.log(JSON.stringify([judge0, judge1, judge2].map((judge) => judge("${LINK}"))));`;
    const entry = write(join(cwd, "mine.mts"), [...imports, use].join("\n"));
    const bundle = join(newFolder(), flags.includes("--format=cjs") ? "mine.cjs" : "mine.mjs");
    const usual = ["--bundle", "--platform=node", "--format=esm", "--log-level=error"];
    execFileSync(tool("esbuild"), [entry, ...usual, ...flags, `--outfile=${bundle}`]);

    const { stdout, stderr } = await exec([process.execPath, bundle], { input: payload(LINK) });
    const [verdict] = JSON.parse(stdout);
    assert.deepEqual([verdict.missing, verdict.reason.includes("whose"), stderr], [[LINK], false, ""]);
  });
}
