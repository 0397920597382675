/** Huge input within a 256 MB heap. How long it takes is the benchmark's business. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { floodsOf, hugeTranscript } from "../support/floods.ts";
import { exec, payload, RUNTIME } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import { LINK } from "../support/samples.ts";

const HEAP = "--max-old-space-size=256";

async function reasonFor(input: object): Promise<string> {
  const { code, stdout, stderr } = await exec([...RUNTIME, HEAP, RUNNER], { input });
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout).reason;
}

for (const unit of ["1", "`", `${LINK}/`, "Done. ", "全部"]) {
  test(`a megabyte of ${unit} is judged`, async () => {
    for (const flood of floodsOf(unit)) assert.match(await reasonFor(payload(`Fixed.\n${flood}`)), /\[DONE-CLAIM\]/);
  });
}

test("a turn at the end of a 2 GB transcript is judged, huge output and all", async () => {
  const transcript_path = hugeTranscript();
  assert.match(await reasonFor(payload("Tests pass.", { transcript_path })), /had 2 failures/);
  assert.match(await reasonFor(payload("Lint passes.", { transcript_path })), /can be seen/); // read to the budget
});
