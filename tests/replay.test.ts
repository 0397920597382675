/** replay: what the gates would have done in saved transcripts. */
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { type Context, judgeAll, recordOf, replay, type SkippedFile } from "../footer-gate.ts";
import { gate } from "../done-claim-gate.ts";
import { copySet, exec, newFolder, run, write } from "./support/process.ts";
import { ROOT, RUNNER } from "./support/project.ts";
import { fixture, LINK } from "./support/samples.ts";
import { feedback, jsonl, prompt, reply, toolCall, transcript } from "./support/transcript.ts";

const REPLAY = "tests/tools/replay.ts";

/** Three finished turns: a true claim, a link that is escaped on its retry, and a stale claim. */
function sessions(): string {
  const folder = newFolder();
  transcript([
    ...[
      prompt("a", "p1"),
      reply("Done? Let me see."),
      ...toolCall({ name: "Bash", command: "npm test" }),
      reply("Tests pass."),
    ],
    ...[prompt("b", "p2"), reply(LINK), feedback("again"), reply(`${LINK} [URL-ACCOUNT-OK]`)],
    ...[prompt("c", "p3"), ...toolCall({ name: "Edit", file: "/app/a.ts" }), reply("Tests still pass.")],
    ...[prompt("d", "p4"), reply("Done, nearly"), ...toolCall({ name: "Read" })],
  ], join(folder, "project"));
  write(join(folder, "notes.txt"), LINK);
  return folder;
}

test("replay counts each gate's turns, judged with the record as it then stood, and writes nothing", async () => {
  const [home, folder] = [newFolder(), sessions()];
  const { turns, gates } = JSON.parse((await run(RUNNER, ["replay", folder, "--json"], { home })).stdout);
  const counts = Object.values<Record<string, number>>(gates).map((
    { judged, blocked, escaped },
  ) => [judged, blocked, escaped]);
  assert.deepEqual([turns, counts], [3, [[3, 1, 1], [3, 0, 0], [3, 1, 0]]]);
  assert.match(
    (await run(join(ROOT, REPLAY), [folder], { home })).stdout,
    /transcript\.jsonl \(p3\)[^]*Tests still pass/,
  );
  assert.deepEqual(readdirSync(home), []);
});

/** Each stop that replay judges in a file, newest turn first. */
function stopsIn(file: string): string[] {
  const stops: string[] = [];
  const judge = (text: string) => {
    stops.push(text);
    return { triggered: false, missing: [] };
  };
  replay([file], { gates: [{ name: "listener", judge }], judgeAll, recordOf });
  return stops;
}

test("replay skips interrupted replies, and finds the turns before a compaction", () => {
  assert.deepEqual(
    stopsIn(fixture("claude/tui-interrupt-queue-compact.transcript.jsonl")),
    ["r6 end", "r6 end", "SUMMARY text", "shell seen", "r4 SLOW BLOCKME", "r4 fixed", "r3 SLOW BLOCKME", "r3 fixed"],
  );
});

test("replay reads past the gates' byte budget", () => {
  const blob = { type: "blob", data: "x".repeat(40 << 20) };
  assert.deepEqual(stopsIn(transcript([prompt("a"), reply("one"), blob, prompt("b"), reply("two")])), ["two", "one"]);
});

test("replay judges the end of a turn whose start the file lacks", () => {
  assert.deepEqual(stopsIn(transcript([reply("one"), prompt("b"), reply("two")])), ["two", "one"]);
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
  const { gates } = replay([transcript(rows)], { gates: [gate], judgeAll, recordOf }, Infinity);
  const replayed = gates["done-claim"]!.examples.map(({ turn, codes }) => [turn, codes]).reverse();
  assert.deepEqual(replayed, byHook.filter(([, codes]) => codes));
  assert.ok(new Set(replayed.map(([, codes]) => `${codes}`)).size > 2);
});

test("in a session past the byte budget, each turn looks as far back as the hook would have", () => {
  const blob = { type: "blob", data: "x".repeat(3 << 20) };
  const turn = (n: number) => [prompt("Go.", `p${n}`), blob, ...toolCall({ name: "Read" }), reply("Tests pass.")];
  const file = transcript(Array.from({ length: 12 }, (_, n) => turn(n)).flat());
  assert.equal(replay([file], { gates: [gate], judgeAll, recordOf }).gates["done-claim"]!.blocked, 10);
});

test("a retry adds to the reply before it only where the transcript says that a person watched", () => {
  const replacesUnder = (entrypoint: string) => {
    const given: unknown[] = [];
    const judge = (_: string, { replaces }: Context = {}) => (given.push(replaces), { triggered: false, missing: [] });
    const file = transcript([prompt("Go."), { ...reply("OK."), entrypoint }]);
    replay([file], { gates: [{ name: "listener", judge }], judgeAll, recordOf });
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
    replay([transcript(rows.flat())], { gates: [gate], judgeAll, recordOf: counting });
    return count;
  };
  assert.ok(stepsReadIn(200) < 2.2 * stepsReadIn(100));
});

test("replay stops at a setting that a gate cannot use, and names it", async () => {
  const { code, stderr } = await run(RUNNER, ["replay", sessions()], { env: { GATES_ACCOUNTS: "=" } });
  assert.deepEqual([code, stderr.includes("GATES_ACCOUNTS")], [1, true]);
});

test("replay judges each host's turn once, and no subagent's", () => {
  assert.deepEqual(stopsIn(fixture("subagents")).sort(), ["Started.", ...Array(7).fill("Tests pass.")]);
});

test("replay finds the turn in every version of Codex's transcript, and judges it once", () => {
  for (const name of ["v0.34-endings", "v0.144-endings", "v0.144-code-mode", "endings", "code-mode-endings"]) {
    assert.deepEqual(stopsIn(fixture(`codex/${name}.transcript.jsonl`)), ["Tests pass."], name);
  }
});

test("codex: a reply that a hook sent back is a stop, and one that the person broke off is not", () => {
  const message = (role: string, text: string) => ({ payload: { type: "message", role, content: [{ text }] } });
  const asked = { payload: { type: "user_message", message: "Go." } };
  const sentBack = [asked, message("assistant", "a"), message("user", "<hook_prompt>"), message("assistant", "b")];
  const brokenOff = [asked, message("assistant", "c"), { payload: { type: "turn_aborted" } }];
  const atWork = [asked, message("assistant", "d"), { payload: { type: "custom_tool_call", name: "exec" } }];
  assert.deepEqual(stopsIn(transcript([...sentBack, ...brokenOff, ...atWork])), ["a", "b"]);
});

test("replay counts and names what it skips, and a looping link stops nothing", async () => {
  const folder = sessions();
  write(join(folder, "a-log.jsonl"), '{"a":1}\n');
  write(join(folder, "b-unanswered.jsonl"), jsonl([prompt("Go.")]));
  write(join(folder, "session-old.json"), { messages: [] });
  symlinkSync("c-loop.jsonl", join(folder, "c-loop.jsonl"));
  symlinkSync(".", join(folder, "d-here.jsonl"));
  symlinkSync("..", join(folder, "project/up"));
  const { turns, skipped } = JSON.parse((await run(RUNNER, ["replay", folder, "--json"])).stdout);
  assert.equal(turns, 3);
  assert.deepEqual(skipped.map(({ file, why }: SkippedFile) => `${basename(file)} ${why}`).sort(), [
    "a-log.jsonl is no transcript of a supported host",
    "b-unanswered.jsonl holds no finished turn",
    "c-loop.jsonl cannot be read",
    "d-here.jsonl cannot be read",
    "session-old.json is no transcript of a supported host",
  ]);
  const { code, stdout } = await run(RUNNER, ["replay", join(folder, "project"), join(folder, "c-loop.jsonl")]);
  assert.equal(code, 0);
  assert.match(stdout, /^Finished turns: 3\n\nFiles skipped: 1\n .*c-loop\.jsonl cannot be read\n/);
});

test("replay lets [NO-GATES] through, and shows five examples unless asked for all", async () => {
  const turns = ["[NO-GATES]", ..."abcdefg"].flatMap((text) => [prompt(text), reply(`${LINK} \x1b[2J`)]);
  const listed = async (...flags: string[]) => (await run(RUNNER, ["replay", transcript(turns), ...flags])).stdout;
  const [some, all] = [await listed(), await listed("--all")];
  assert.match(some, /url-account: 8 judged, 7 blocked/);
  assert.deepEqual([some, all].map((text) => text.match(/reply:/g)!.length), [5, 7]);
  assert.ok(!all.includes("\x1b"));
});

test("replay names a missing path, a file that is no transcript and a folder without one", async () => {
  const notes = write(join(newFolder(), "notes.jsonl"), '{"a":1}\n');
  const causes = [[[], /needs a transcript/], [["gone"], /gone is missing/], [[notes], /no transcript/], [[
    join(notes, ".."),
  ], /holds no/]] as const;
  for (const [paths, cause] of causes) {
    const { code, stderr } = await run(RUNNER, ["replay", ...paths]);
    assert.deepEqual([code, cause.test(stderr)], [1, true], stderr);
  }
});

test("--against exits 0 on an unchanged tree, and 1 with the turns after a rule is changed", async () => {
  const [cwd, folder] = [newFolder(), sessions()];
  copySet(cwd);
  for (const part of ["tests/tools", "tests/support"]) cpSync(join(ROOT, part), join(cwd, part), { recursive: true });
  await exec(["sh", "-c", "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"], {
    cwd,
  });
  const against = (revision: string) => run(join(cwd, REPLAY), [folder, "--against", revision], { cwd });
  assert.equal((await against("HEAD")).code, 0);

  const gate = join(cwd, "url-account-gate.ts");
  write(gate, readFileSync(gate, "utf8").replace(" console.cloud.google.com ", " "));
  const { code, stdout } = await against("HEAD");
  assert.equal(code, 1);
  assert.match(stdout, /Newly blocked: 0\n\nNewly passed: 1\n.*\(p2\)/);
  assert.match((await against("nowhere")).stderr, /nowhere/);
});
