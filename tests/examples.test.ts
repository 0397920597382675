/** Each `@example` comment in a gate is a call, and the value that it gives. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { newFolder, write } from "./support/process.ts";
import { GATE_FILES, ROOT } from "./support/project.ts";

for (const file of GATE_FILES) {
  test(`the examples in ${file} give what they show`, async () => {
    const source = readFileSync(join(ROOT, file), "utf8");
    const examples = [...source.matchAll(/\* @example (.*) \/\/ (.*)/g)].map(([, call, value]) =>
      `[${call}, ${value}]`
    );
    assert.ok(examples.length > 0 && examples.length === source.split("* @example").length - 1);
    const opened = write(join(newFolder(), "opened.mts"), `${source}\nexport const EXAMPLES = [${examples}];\n`);
    const { EXAMPLES } = await import(pathToFileURL(opened).href);
    for (const [given, shown] of EXAMPLES) assert.deepEqual(given, shown);
  });
}
