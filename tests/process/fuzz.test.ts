/** Repeated separators and fillers must not hang a gate. Set SEED to try other inputs. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { run } from "../support/process.ts";
import { ROOT } from "../support/project.ts";

const CASES = 1500;
/** No measure of speed: a pattern that backtracks without bound takes hours on these. */
const HANG = 120_000;

test("no run of separators and fillers hangs or breaks a gate", async () => {
  const options = { timeout: HANG, env: { SEED: process.env.SEED } };
  const { code, stdout, stderr } = await run(join(ROOT, "tests/support/fuzz.ts"), [`${CASES}`], options);
  const started = stdout.trim().split("\n");
  assert.equal(code, 0, `it stopped at ${started.at(-1)}\n${stderr}`);
  assert.equal(started.length, CASES);
});
