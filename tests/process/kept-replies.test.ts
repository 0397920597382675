/** A blocked reply stays on disk only while a retry may need it. */
import assert from "node:assert/strict";
import { statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { decisions, newFolder, payload, stop, turn } from "../support/process.ts";
import { CLAIM_GATE, RUNNER, URL_GATE } from "../support/project.ts";
import { ATTENDED, FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";
import { read } from "../support/user.ts";

const BAD = `A private remark. ${LONG_EN}\nFixed.\n${LINK}`;
const LINES = `${LINK} (open as **ops**)\nEvidence: opened the private page\n${FOOTER_EN}`;
const stateOf = (home: string) => join(home, ".local/state/stop-gates/s1.stops");

for (const [ending, replies] of Object.entries({ accepted: [BAD, LINES], "let through": [BAD, BAD, BAD] })) {
  test(`the replies are erased once a retry is ${ending}`, async () => {
    const home = newFolder();
    assert.equal((await turn(RUNNER, replies, { home, env: ATTENDED })).at(-1)!.decision, "pass");
    assert.doesNotMatch(read(stateOf(home)), /private/);
  });
}

test("a reply that no retry followed is erased by any session's first run after an hour", async () => {
  const home = newFolder();
  await stop(RUNNER, payload(BAD), { home });
  const otherSession = () => stop(RUNNER, payload("Hello.", { session_id: "s2" }), { home });
  await otherSession();
  assert.match(read(stateOf(home)), /private/);
  const earlier = new Date(Date.now() - 61 * 60_000);
  utimesSync(stateOf(home), earlier, earlier);
  await otherSession();
  assert.doesNotMatch(read(stateOf(home)), /private/);
  assert.ok(statSync(stateOf(home)).mtimeMs < Date.now() - 60 * 60_000, "its week does not start again");
});

test("after another hook's block, lines that are on screen are not asked for again, but a new link is", async () => {
  const after = async (third: string) => decisions(await turn(RUNNER, [BAD, LINES, third], { env: ATTENDED }));
  assert.equal(await after(`${LONG_EN}\nFixed the lint error too. See ${LINK}.`), "block pass pass");
  assert.equal(await after(`See ${LINK}/reports`), "block pass block");
});

test("a lone gate that accepts a retry leaves another's kept reply alone", async () => {
  const options = { home: newFolder(), env: ATTENDED };
  const stops = [];
  for (const [index, text] of [`Fixed. ${LINK}`, `${LINK} (open as **ops**)`].entries()) {
    const input = payload(text, { stop_hook_active: index > 0 });
    for (const gate of [URL_GATE, CLAIM_GATE]) stops.push(await stop(gate, input, options));
  }
  assert.equal(decisions(stops), "block block pass block");
});
