/** `run-tests.ts FOLDER SUFFIX [PATTERN]` runs the test files below a folder. Unlike `node --test`, it fails if none ran. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { run } from "node:test";
import { spec } from "node:test/reporters";

const [folder = "tests", suffix = ".test.ts", filter = ""] = process.argv.slice(2);
const files = readdirSync(folder, { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(suffix) && new RegExp(filter).test(name));

let passed = 0;
run({ files: files.map((name) => join(folder, name)), concurrency: 2 })
  .on("test:fail", () => process.exitCode = 1)
  .on("test:pass", ({ name, skip }) => passed += Number(!skip && !name.endsWith(suffix))) // an empty file "passes"
  .compose(new spec())
  .pipe(process.stdout);

process.on("exit", () => {
  if (passed) return;
  console.error(`No test ran in ${folder}.`);
  process.exitCode = 1;
});
