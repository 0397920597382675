/** .tools/replay.ts: what the gates would have done in saved transcripts. */
import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { describeReplay, replay } from "../.tools/replay.ts";
import { type Context, gate, recordOf } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";
import { newFolder, write } from "./support/process.ts";
import { fixture, FOOTER_EN, LINK, LONG_EN } from "./support/samples.ts";
import { jsonl, prompt, reply, toolCall, transcript } from "./support/transcript.ts";

const BARE_NONE = `${LONG_EN}\n${FOOTER_EN.replace(" (done)", "")}`;

/** Each stop that replay judges in a file, in order. */
function stopsIn(file: string): string[] {
  const stops: string[] = [];
  const judge = (text: string) => {
    stops.push(text);
    return { triggered: false, missing: [] };
  };
  replay([file], [{ name: "listener", judge }], {});
  return stops;
}

test("replay skips interrupted replies, and finds the turns before a compaction", () => {
  assert.deepEqual(
    stopsIn(fixture("claude/tui-interrupt-queue-compact.transcript.jsonl")),
    ["r3 SLOW BLOCKME", "r3 fixed", "r4 SLOW BLOCKME", "r4 fixed", "shell seen", "SUMMARY text", "r6 end", "r6 end"],
  );
});

test("replay reads past the gates' byte budget", () => {
  const blob = { type: "blob", data: "x".repeat(40 << 20) };
  assert.deepEqual(stopsIn(transcript([prompt("a"), reply("one"), blob, prompt("b"), reply("two")])), ["one", "two"]);
});

test("replay judges the end of a turn whose start the file lacks", () => {
  assert.deepEqual(stopsIn(transcript([reply("one"), prompt("b"), reply("two")])), ["one", "two"]);
});

test("in a long session, replay says of each turn what the hook would have", () => {
  const works = [
    { name: "Bash", command: "npm test", output: "3 passed in 1s" },
    { name: "Bash", command: "npm test", error: true },
    { name: "Bash", command: "git push" },
    { name: "Edit", file: "/app/a.ts" },
  ];
  const looks = Array.from({ length: 6 }, () => ({ name: "Read", file: "/app/a.ts", output: "x".repeat(100_000) }));
  const text = "Tests pass. Pushed. I updated `a.ts`.";
  const rows: object[] = [];
  const byHook = [...looks, ...works.flatMap((work) => [work, ...looks])].map((call, n) => {
    rows.push(prompt("Go.", `p${n}`), ...toolCall(call), reply(text));
    return [`p${n}`, gate.judge(text, { record: recordOf(transcript(rows), `p${n}`) }).codes];
  });
  const report = replay([transcript(rows)], [gate], {}, true);
  const replayed = report.gates["done-claim"]!.examples.map(({ turn, codes }) => [turn, codes]);
  assert.deepEqual(replayed, byHook.filter(([, codes]) => codes));
  assert.ok(new Set(replayed.map(([, codes]) => `${codes}`)).size > 2);
});

test("in a session past the byte budget, each turn looks as far back as the hook would have", () => {
  const blob = { type: "blob", data: "x".repeat(3 << 20) };
  const turn = (n: number) => [prompt("Go.", `p${n}`), blob, ...toolCall({ name: "Read" }), reply("Tests pass.")];
  const file = transcript(Array.from({ length: 12 }, (_, n) => turn(n)).flat());
  assert.equal(replay([file], [gate], {}).gates["done-claim"]!.blocked, 10);
});

test("a retry adds to the reply before it only where the transcript says that a person watched", () => {
  const replacesUnder = (entrypoint: string) => {
    const given: unknown[] = [];
    const judge = (_: string, { replaces }: Context = {}) => (given.push(replaces), { triggered: false, missing: [] });
    const file = transcript([prompt("Go."), { ...reply("OK."), entrypoint }]);
    replay([file], [{ name: "listener", judge }], {});
    return given;
  };
  assert.deepEqual(["cli", "sdk-cli"].flatMap(replacesUnder), [false, true]);
});

test("replay reads a long session's steps a few times each, and not once for every turn", () => {
  const stepsReadIn = (turns: number) => {
    let count = 0;
    const rows = Array.from(
      { length: turns },
      () => [prompt("Go."), ...toolCall({ name: "Read" }), reply("Tests pass.")],
    );
    const counting: typeof recordOf = (...args) => {
      const record = recordOf(...args);
      return {
        *[Symbol.iterator]() {
          for (const step of record) yield (count++, step);
        },
      };
    };
    replay([transcript(rows.flat())], [{ ...gate, recordOf: counting }], {});
    return count;
  };
  assert.ok(stepsReadIn(200) < 2.2 * stepsReadIn(100));
});

test("replay judges each host's turn once, and no subagent's", () => {
  assert.deepEqual(stopsIn(fixture("subagents")).sort(), ["Started.", ...Array(7).fill("Tests pass.")]);
});

test("replay finds the turn in every version of Codex's transcript, and judges it once", () => {
  for (const name of ["v0.34-endings", "v0.144-endings", "v0.144-code-mode", "endings", "code-mode-endings"]) {
    assert.deepEqual(stopsIn(fixture(`codex/${name}.transcript.jsonl`)), ["Tests pass."], name);
  }
});

test("codex: a reply that a hook sent back is a stop, and one that the user broke off is not", () => {
  const message = (role: string, text: string) => ({ payload: { type: "message", role, content: [{ text }] } });
  const asked = { payload: { type: "user_message", message: "Go." } };
  const sentBack = [asked, message("assistant", "a"), message("user", "<hook_prompt>"), message("assistant", "b")];
  const brokenOff = [asked, message("assistant", "c"), { payload: { type: "turn_aborted" } }];
  const atWork = [asked, message("assistant", "d"), {
    payload: { type: "custom_tool_call", name: "exec", input: "go()" },
  }];
  assert.deepEqual(stopsIn(transcript([...sentBack, ...brokenOff, ...atWork])), ["a", "b"]);
});

test("replay counts and names what it skips, and a looping link stops nothing", () => {
  const folder = newFolder();
  transcript([prompt("Go."), reply("OK.")], join(folder, "project"));
  write(join(folder, "a-log.jsonl"), '{"a":1}\n');
  write(join(folder, "b-unanswered.jsonl"), jsonl([prompt("Go.")]));
  write(join(folder, "session-old.json"), { messages: [] });
  symlinkSync("c-loop.jsonl", join(folder, "c-loop.jsonl"));
  symlinkSync(".", join(folder, "d-here.jsonl"));
  symlinkSync("..", join(folder, "project/up"));
  const { turns, skipped } = replay([folder], gates, {});
  assert.equal(turns, 1);
  assert.deepEqual(skipped.map(({ file, why }) => `${basename(file)} ${why}`).sort(), [
    "a-log.jsonl is not a transcript of a supported host",
    "b-unanswered.jsonl holds no finished turn",
    "c-loop.jsonl cannot be read",
    "d-here.jsonl cannot be read",
    "session-old.json is not a transcript of a supported host",
  ]);
  const text = describeReplay(replay([join(folder, "project"), join(folder, "c-loop.jsonl")], gates, {}));
  assert.match(text, /^Finished turns: 1\n\nFiles skipped: 1\n .*c-loop\.jsonl cannot be read\n/);
});

test("replay lets [NO-GATES] through, and shows five examples unless asked for all", () => {
  const turns = ["[NO-GATES]", ..."abcdefg"].flatMap((text) => [prompt(text), reply(`${LINK} \x1b[2J`)]);
  const [some = "", all = ""] = [false, true].map((isAll) =>
    describeReplay(replay([transcript(turns)], gates, {}, isAll))
  );
  assert.match(some, /url-account: 8 judged, 7 blocked/);
  assert.deepEqual([some, all].map((text) => text.match(/reply:/g)!.length), [5, 7]);
  assert.ok(!all.includes("\x1b"));
});

test("replay names a missing path, a file that is no transcript and a folder without one", () => {
  const notes = write(join(newFolder(), "notes.jsonl"), '{"a":1}\n');
  assert.throws(() => replay([], gates, {}), /needs a transcript/);
  assert.throws(() => replay(["gone"], gates, {}), /gone is missing/);
  for (const place of [notes, join(notes, "..")]) {
    assert.throws(() => replay([place], gates, {}), /holds no transcript/);
  }
});

test("replay counts every turn by rule, and gives the fact behind each example", () => {
  const failing = toolCall({ name: "Bash", command: "npm test", output: "Tests: 2 failed, 3 total", error: true });
  const turns = [0, 1, 2, 3, 4, 5].flatMap((n) => [prompt("Go.", `p${n}`), reply(`See ${LINK}`)]);
  const file = transcript([...turns, prompt("Go.", "p6"), ...failing, reply(`Tests pass.\n${BARE_NONE}`)]);
  const text = describeReplay(replay([file], gates, {}));
  assert.match(text, /^ {4}\[DONE-CLAIM\] .* but the last `npm test` had 2 failures\.$/m);
  assert.match(text, /^ {4}footer: blocked \(plan-too-short\)\n {4}\[FOOTER\] Closing line 2 says too little\.$/m);
  assert.match(text, /^ {4}\[URL-ACCOUNT\] https:\S+ may need a sign-in, and no account is named/m);
  assert.match(text, /Turns by rule\n +url-account:no-account +6\n/);
  const env = { GATES_OFF: "url-account:no-account" };
  const { codes } = replay([file], gates, env);
  assert.deepEqual(codes, { "footer:plan-too-short": 1, "done-claim:failed": 1 });
});
