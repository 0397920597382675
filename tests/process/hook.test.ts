/** Hook mode, through the real processes. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { appendFileSync, readdirSync, readFileSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { internals } from "../../done-claim-gate.ts";
import { copySet, decisions, newFolder, payload, run, stop, turn, write } from "../support/process.ts";
import { CLAIM_GATE, FOOTER_GATE, RUNNER, URL_GATE } from "../support/project.ts";
import { ATTENDED, CLAIM, EVIDENCE, FOOTER_EN, FOOTER_JA, LINK, LONG_EN, LONG_JA } from "../support/samples.ts";
import { feedback, jsonl, prompt, reply, row, toolCall, transcript } from "../support/transcript.ts";

import { pick } from "../support/random.ts";

const { ifPossible } = internals.errors;
const { spendBlock } = internals.state;

const ALL_WRONG = `${LONG_JA}\n${CLAIM}\n${LINK}`;
const MISSING_LINES = `${LINK} （**ops@example.com** で開く）\n${EVIDENCE}\n\n${FOOTER_JA}`;

const fromTranscript = (rows: unknown[], home = newFolder()) =>
  stop(CLAIM_GATE, { session_id: "s1", transcript_path: transcript(rows, home) }, { home });

// Verdicts and retries

test("the footer blocks through the runner when every other gate passes", async () => {
  const [bad, good] = [await stop(RUNNER, payload(LONG_JA)), await stop(RUNNER, payload(`${LONG_JA}\n${FOOTER_JA}`))];
  assert.deepEqual(bad.reason.match(/\[[A-Z-]+\]/g), ["[FOOTER]"]);
  assert.equal(good.stdout, "");
});

test("a claim sent three times in one turn gives block, block, pass, and the user is told", async () => {
  const stops = await turn(CLAIM_GATE, [CLAIM, CLAIM, CLAIM]);
  assert.equal(decisions(stops), "block block pass");
  assert.deepEqual(stops.map(({ reason }) => reason.slice(-3)), ["1/2", "2/2", ""]);
  assert.ok(
    stops[2]!.notice.includes(
      `[DONE-CLAIM] "${CLAIM}" とありますが、成功したツール呼び出しが見当たりません。 (no-work)`,
    ),
  );
});

test("three faults make one block, and on screen the missing lines settle it", async () => {
  const stops = await turn(RUNNER, [ALL_WRONG, MISSING_LINES, "追記です。"], { env: ATTENDED });
  assert.equal(decisions(stops), "block pass pass");
  assert.match(stops[0]!.reason, /\[URL-ACCOUNT\][^]*\[FOOTER\][^]*\[DONE-CLAIM\][^]*足りない行[^]*自動チェック/);
  assert.deepEqual(Object.keys(JSON.parse(stops[0]!.stdout)), ["decision", "reason"]);
});

test("on screen an earlier fault stands; unwatched, the next message replaces it", async () => {
  const replies = [`See ${LINK}`, "The bill is 12 dollars."];
  const [watched, unwatched] = [await turn(RUNNER, replies, { env: ATTENDED }), await turn(RUNNER, replies)];
  assert.deepEqual([decisions(watched), decisions(unwatched)], ["block block", "block pass"]);
  assert.match(unwatched[0]!.reason, /Send the whole reply[^]*not an approval/);
});

test("a bare apology settles nothing, watched or not", async () => {
  for (const env of [ATTENDED, {}]) {
    const [, second] = await turn(RUNNER, [ALL_WRONG, "Sorry about that."], { env });
    assert.match(second!.reason, /\[URL-ACCOUNT\][^]*\[FOOTER\][^]*\[DONE-CLAIM\]/);
  }
});

test("all three reasons together take at most 11 lines, and name their codes", async () => {
  for (const text of [`${LONG_EN}\nFixed.\n${LINK}`, `${LONG_JA}\n${CLAIM}\n${LINK}`]) {
    const [{ reason } = { reason: "" }] = await turn(RUNNER, [text]);
    assert.match(
      reason,
      /^\[URL-ACCOUNT\].*\(no-account\)\n[^]*\[FOOTER\].*\(no-footer\)\n[^]*\[DONE-CLAIM\].*\(no-work\)\n/,
    );
    assert.ok(reason.split("\n").length <= 11, reason);
  }
});

test("unattended, a retry of nothing but corrections is asked for the whole reply", async () => {
  const first = `${LONG_JA}\n${CLAIM}\n${LINK}`;
  const corrections = `${LINK} （**ops** で開く）\n${EVIDENCE}\n${FOOTER_JA}`;
  const stops = await turn(RUNNER, [first, corrections, `${LONG_JA}\n${CLAIM}\n${corrections}`]);
  assert.equal(decisions(stops), "block block pass");
  assert.deepEqual(stops[1]!.reason.match(/\[[A-Z-]+\]/g), ["[WHOLE-REPLY]"]);
  assert.equal(stops[2]!.stdout, "");
  assert.equal(decisions(await turn(RUNNER, [first, corrections], { env: ATTENDED })), "block pass");
});

test("unattended, a retry that only declares the account is asked for the whole reply too", async () => {
  for (const retry of ["Both links are public.", "All URLs above open as **ops**."]) {
    const [, second] = await turn(RUNNER, ["The bug is in line 12 of https://github.com/acme/lib", retry]);
    assert.deepEqual(second!.reason.match(/\[[A-Z-]+\]/g), ["[WHOLE-REPLY]"]);
  }
});

test("an answer that drops the link, and speaks of what is public, is a whole reply", async () => {
  assert.equal(decisions(await turn(RUNNER, [`It is private: ${LINK}`, "The repo is not public."])), "block pass");
});

test("a reply that was only a link loses nothing when it is sent again with its account", async () => {
  assert.equal(decisions(await turn(RUNNER, [`See ${LINK}`, `${LINK} (open as **ops**)`])), "block pass");
});

test("the reason stays under 4,000 characters and keeps every tag", async () => {
  const flood = Array.from({ length: 50 }, (_, n) => `Fixed ${"𠮷".repeat(99)}${n}. ${LINK}/${"x".repeat(300)}${n}`)
    .join("\n");
  const { reason } = await stop(RUNNER, payload(flood), { env: { GATES_USER: "𠮷".repeat(3000) } });
  assert.ok(reason.length < 4000 && reason.isWellFormed());
  assert.match(reason, /\[URL-ACCOUNT\][^]*\[FOOTER\][^]*\[DONE-CLAIM\][^]*1\/2$/);
});

test("a gate that throws is reported and does not stop the others", async () => {
  const runner = copySet(newFolder());
  const broken = '{ name: "broken", judge() { throw new Error("boom"); } },';
  write(runner, readFileSync(runner, "utf8").replace("urlAccount.gate,", `${broken}$&`));
  const { decision, notice } = await stop(runner, payload(LINK));
  assert.equal(decision, "block");
  assert.match(notice, /broken.*boom/);
});

// The budget

test("a new turn has a new budget, and sessions do not share one", async () => {
  const [home, env] = [newFolder(), { GATES_MAX_BLOCKS: "1" }];
  const stops = [];
  for (const more of [{}, {}, { prompt_id: "p2" }, {}, { session_id: "../s2" }]) {
    stops.push(await stop(URL_GATE, payload(LINK, more), { home, env }));
  }
  assert.equal(decisions(stops), "block pass block pass block");
});

test("without a turn id, only a human prompt refills the budget", async () => {
  const [home, rows, stops] = [newFolder(), [prompt("読んで")], [] as { decision: string }[]];
  const between = [
    feedback("again"),
    row("user", "Summary", { isCompactSummary: true }),
    row("user", "<task-notification></task-notification>"),
    prompt("読んで"),
  ];
  for (const next of [...between, feedback("again")]) {
    rows.push(...toolCall({ name: "Bash", command: "ls" }), reply(CLAIM));
    stops.push(await fromTranscript(rows, home));
    rows.push(next);
  }
  assert.equal(decisions(stops), "block block pass pass block");
});

test("with neither id nor transcript, a turn lasts until a retry is let through", async () => {
  const [home, stops] = [newFolder(), [] as { decision: string }[]];
  for (const stop_hook_active of [false, false, false, false, true, false]) {
    stops.push(await stop(URL_GATE, payload(LINK, { prompt_id: undefined, stop_hook_active }), { home }));
  }
  assert.equal(decisions(stops), "block block pass pass pass block");
});

test("stop_hook_active passes an unseen turn, but not a rewrite after another hook's block", async () => {
  assert.equal((await stop(URL_GATE, payload(LINK, { stop_hook_active: true }))).decision, "pass");
  assert.equal(decisions(await turn(URL_GATE, ["Hello.", LINK])), "pass block");
});

test("no sequence of payloads gets more blocks than the budget", async () => {
  const [home, blocks] = [newFolder(), new Map<string, number>()];
  for (let round = 0; round < 40; round++) {
    const more = { prompt_id: pick(["p1", "p2", "p3"]), stop_hook_active: pick([true, false]) };
    const env = { CLAUDE_CODE_SESSION_ATTENDED: pick(["0", "1"]) };
    const { decision } = await stop(RUNNER, payload(pick([LINK, CLAIM, LONG_EN, "Sorry.", "Hello."]), more), {
      home,
      env,
    });
    if (decision === "block") blocks.set(more.prompt_id, (blocks.get(more.prompt_id) ?? 0) + 1);
  }
  assert.equal(Math.max(...blocks.values()), 2);
});

/** Each of these runs on every stop of one turn, as a host runs all its entries. */
async function roundsWith(scripts: string[], replies: string[]) {
  const [home, rounds] = [newFolder(), [] as string[]];
  for (const [index, text] of replies.entries()) {
    const input = payload(text, { stop_hook_active: index > 0 });
    const stops = await Promise.all(scripts.map((script) => stop(script, input, { home })));
    rounds.push(stops.map(({ reason }) => reason.slice(-3) || "pass").join(" "));
  }
  return rounds;
}

test("one stop spends one block however many copies run, also when the agent repeats itself", async () => {
  const copies = [RUNNER, copySet(newFolder()), URL_GATE];
  const answer = `The bill is 12 dollars: ${LINK}`;
  const twice = ["1/2 1/2 1/2", "2/2 2/2 2/2", "pass pass pass"];
  assert.deepEqual(await roundsWith(copies, [answer, answer, answer]), twice);
  assert.deepEqual(await roundsWith(copies, [answer, "All URLs below open as **ops**", answer]), twice);
});

test("concurrent runs share the budget", async () => {
  const home = newFolder();
  const stops = await Promise.all(Array.from({ length: 8 }, () => stop(URL_GATE, payload(LINK), { home })));
  assert.equal(stops.filter(({ decision }) => decision === "block").length, 2);
});

test("a block that another run wrote down first is not given", () => {
  const fs = process.getBuiltinModule("node:fs");
  const { appendFileSync: append } = fs;
  const ruling = { turn: "p1", by: "footer", run: 1, blocks: true, time: 1 };
  fs.appendFileSync = (file, line) => append(file, `\n${JSON.stringify({ ...ruling, run: 2 })}${line}`);
  const number = spendBlock(join(newFolder(), "s1.stops"), ruling, 1);
  fs.appendFileSync = append;
  assert.equal(number, undefined);
});

test("three lone gates are all heard, and send the agent back twice between them", async () => {
  const [home, rounds] = [newFolder(), [] as string[]];
  for (const attempt of [1, 2, 3]) {
    const input = payload(`${ALL_WRONG} ${attempt}`);
    rounds.push(
      decisions(await Promise.all([URL_GATE, FOOTER_GATE, CLAIM_GATE].map((gate) => stop(gate, input, { home })))),
    );
  }
  assert.deepEqual(rounds, ["block block block", "block block block", "pass pass pass"]);
});

test("a lone gate sees the session's repository and its push, as the runner does", async () => {
  const push = toolCall({ name: "Bash", command: "git push", output: "To github.com:acme/app.git" });
  const transcript_path = transcript([prompt("Go.", "p1"), ...push]);
  const text = `CI should pass on https://github.com/acme/app/pull/7, as on https://github.com/acme/lib\n${FOOTER_EN}`;
  const reasonBy = async (script: string) => (await stop(script, payload(text, { transcript_path }))).reason;
  const [url, footer, all] = await Promise.all([URL_GATE, FOOTER_GATE, RUNNER].map(reasonBy));
  for (const reason of [url!, all!]) {
    assert.deepEqual(reason.split("\n")[0]!.match(/https[^\s,]+/g), ["https://github.com/acme/lib"]);
  }
  for (const reason of [footer!, all!]) assert.match(reason, /line 2 cannot be none/);
});

test("state is private, survives damage, and is pruned after a week without touching other files", async () => {
  const [home, week] = [newFolder(), new Date(Date.now() - 8 * 864e5)];
  const folder = join(home, "xdg", "stop-gates");
  const options = { home, env: { XDG_STATE_HOME: join(home, "xdg") } };
  await stop(URL_GATE, payload(LINK, { session_id: "old" }), options);
  for (const file of [join(folder, "old.stops"), write(join(folder, "theirs.txt"), "")]) utimesSync(file, week, week);
  await stop(URL_GATE, payload(LINK), options);
  appendFileSync(join(folder, "s1.stops"), '\n{"turn":"p1","blo');
  assert.match((await stop(URL_GATE, payload(LINK), options)).reason, /2\/2$/);
  assert.deepEqual(readdirSync(folder).sort(), ["s1.stops", "theirs.txt"]);
  assert.deepEqual([folder, join(folder, "s1.stops")].map((file) => statSync(file).mode & 0o777), [0o700, 0o600]);
});

// Input

test("the transcript is the fallback, and never yields an earlier reply", async () => {
  const stops = await Promise.all([
    [prompt("a"), reply(CLAIM), reply(" \n"), { type: "system" }],
    [prompt("a"), reply(CLAIM), prompt("b")],
    [prompt("a"), reply(CLAIM), feedback("again")],
    [prompt("a"), reply(CLAIM), ...toolCall({ name: "Read" })],
    [prompt("a"), row("assistant", [{ type: "text", text: CLAIM }], { isSidechain: true })],
  ].map((rows) => fromTranscript(rows)));
  assert.equal(decisions(stops), "block pass pass pass pass");
  const transcript_path = transcript([prompt("a", "p1"), reply(CLAIM)]);
  assert.equal((await stop(CLAIM_GATE, payload("Hello.", { transcript_path }))).stdout, "");
});

test("the transcript's reply is judged only if its turn has the payload's id", async () => {
  const transcript_path = transcript([prompt("a", "p1"), reply(CLAIM)]);
  const stops = ["p1", "p2"].map((prompt_id) => stop(CLAIM_GATE, payload(undefined, { prompt_id, transcript_path })));
  assert.equal(decisions(await Promise.all(stops)), "block pass");
});

test("a transcript is read through ~, a BOM, CRLF, NULs, invalid UTF-8 and a torn last line", async () => {
  const home = newFolder();
  const text = `\ufeff${jsonl([prompt("a"), "", "\0\0\0", reply(CLAIM)]).replaceAll("\n", " \r\n")}`;
  write(
    join(home, "t.jsonl"),
    Buffer.concat([Buffer.from(text), Buffer.from([0xff, 10]), Buffer.from('{"type":"sys')]),
  );
  assert.equal((await stop(CLAIM_GATE, { session_id: "s", transcript_path: "~/t.jsonl" }, { home })).decision, "block");
});

test("a payload may come in pieces, with a BOM, on a pipe that stays open", async () => {
  // No pipe holds this much, so the second piece is written only once the hook has read from the first.
  const json = JSON.stringify(payload(`} ${CLAIM}`, { padding: "全".repeat(500_000) }), null, 2);
  const bytes = Buffer.from(`\ufeff${json.replaceAll("\n", "\r\n")}\r\n`);
  const cut = bytes.lastIndexOf("全") + 1;
  const { decision } = await stop(CLAIM_GATE, (stdin) => {
    stdin.write(bytes.subarray(0, cut), () => stdin.write(bytes.subarray(cut)));
  });
  assert.equal(decision, "block");
});

test("no reply, a JSON reply, a subagent, another event and another host pass in silence", async () => {
  const stops = await Promise.all([
    payload(undefined, { transcript_path: "/nowhere.jsonl" }),
    payload(undefined),
    payload(" "),
    payload(JSON.stringify([LINK])),
    payload(LINK, { hook_event_name: "SubagentStop" }),
    payload(LINK, { agent_id: "a1" }),
    payload(LINK, { hook_event_name: "PreToolUse" }),
    payload(LINK, { cursor_version: "2" }),
  ].map((input) => stop(RUNNER, input)));
  assert.deepEqual(stops.map(({ stdout }) => stdout).filter(Boolean), []);
});

const FAILURES: [string, object | string, Record<string, string>, RegExp][] = [
  ["an empty payload", "", {}, /not a JSON object/],
  ["a list for a payload", "[{}]", {}, /not a JSON object/],
  ["a payload in UTF-16", Buffer.from(`\ufeff${JSON.stringify(payload(LINK))}`, "utf16le"), {}, /UTF-8/],
  ["a payload of no event", {}, {}, /not a hook event/],
  ["a reply that is no text", payload(undefined, { last_assistant_message: 5 }), {}, /last_assistant_message/],
  ["a session id that cannot name a file", payload(LINK, { session_id: { toString: 1 } }), {}, /Nothing was checked/],
  ["a payload over 16 MB", payload(LINK + " ".repeat(17 << 20)), {}, /16 MB/],
  ["a missing transcript with no reply", { session_id: "s", transcript_path: "/nowhere.jsonl" }, {}, /nowhere/],
  ["a transcript that is not JSON Lines", { transcript_path: transcript(["[", "{},", "]"]) }, {}, /JSON Lines/],
  ["a transcript of no known host", { transcript_path: transcript([{ said: "Done." }]) }, {}, /supported host/],
  ["an unwritable state folder", payload(LINK), { GATES_STATE_DIR: "/dev/null/state" }, /\/dev\/null/],
];

for (const [name, input, env, cause] of FAILURES) {
  test(`${name} fails open and names the cause`, async () => {
    const { code, stdout } = await run(RUNNER, ["--exit-2"], { input, env });
    assert.deepEqual([code, Object.keys(JSON.parse(stdout))], [0, ["systemMessage"]]);
    assert.match(stdout.replaceAll("\\", ""), cause);
  });
}

test("work that can be done without may fail, but a bug in it is not swallowed", () => {
  assert.equal(ifPossible(() => readFileSync("/nowhere")), undefined);
  assert.throws(() => ifPossible(() => JSON.parse("{")), SyntaxError);
});

// The record, from a transcript

test("the payload's folder says which edits are the project's", async () => {
  const work = [{ name: "Bash", command: "npm test" }, { name: "Edit", file: "/tmp/app/a.ts" }].flatMap(toolCall);
  const transcript_path = transcript([prompt("a", "p1"), ...work]);
  const stops = ["/tmp/app", "/app"].map((cwd) => stop(CLAIM_GATE, payload("Tests pass.", { transcript_path, cwd })));
  assert.equal(decisions(await Promise.all(stops)), "block pass");
});

test("a missing, stale, cut or strange record is unknown, never an accusation", async () => {
  const failed = toolCall({ name: "Bash", command: "npm test", error: true });
  const decide = async (rows: unknown[]) =>
    (await stop(CLAIM_GATE, payload("Tests pass.\nEvidence: npm test", { transcript_path: transcript(rows) })))
      .decision;
  const records = {
    failed: [prompt("a", "p1"), ...failed],
    "failed, in an old format without ids": [prompt("a"), ...failed],
    "empty, with the turn's id": [prompt("a", "p1")],
    "empty, without it": [prompt("a")],
    stale: [prompt("a", "p0"), ...failed],
    "torn after the failure": [prompt("a", "p1"), ...failed, '{"type":"assistant","message":{"con'],
    "without its start": toolCall({ name: "Read" }),
    strange: [{ kind: "tool" }, "plain text"],
    "with an unreadable command": [prompt("a", "p1"), ...toolCall({ name: "Bash" })],
    "past the byte budget": [prompt("a", "p1"), ...failed, { type: "blob", data: "x".repeat(33 << 20) }],
  };
  const blocked = [];
  for (const [name, rows] of Object.entries(records)) if (await decide(rows) === "block") blocked.push(name);
  assert.deepEqual(blocked, Object.keys(records).slice(0, 3));
});

test("a transcript that is not there accuses nobody of running no tests", async () => {
  const input = payload("Tests pass.\nEvidence: npm test", { transcript_path: "/nowhere.jsonl" });
  assert.equal((await stop(CLAIM_GATE, input)).stdout, "");
});

test("a job without a description is named by what else it has", async () => {
  const background_tasks = [{ command: "./import.sh" }, { agent_type: "explorer" }, { id: "b7" }];
  const { reason } = await stop(FOOTER_GATE, payload(`${LONG_EN}\n${FOOTER_EN}`, { background_tasks }));
  assert.ok(reason.includes("./import.sh (task), explorer (subagent), b7 (task)"), reason);
});

// Settings

test("GATES_OFF and GATES_WARN take 1 or names, as people type them", async () => {
  const under = (env: Record<string, string>) => stop(RUNNER, payload(`${LONG_EN} ${LINK}`), { env });
  assert.equal((await under({ GATES_OFF: "1", GATES_MAX_BLOCKS: "bad" })).stdout, "");
  assert.equal((await under({ GATES_OFF: " Footer，url-account " })).stdout, "");
  assert.equal((await under({ GATES_OFF: "0" })).decision, "block");
  assert.equal((await under({ GATES_WARN: "1" })).decision, "pass");
  const { reason, notice } = await under({ GATES_WARN: "footer" });
  assert.doesNotMatch(reason, /\[FOOTER\]/);
  assert.match(notice, /\[FOOTER\] The reply does not end with the three closing lines\. \(no-footer\)$/);
});

test("GATES_LANG overrides the reply's language, which quoted Japanese does not change", async () => {
  assert.match((await stop(RUNNER, payload(LONG_JA), { env: { GATES_LANG: "EN" } })).reason, /automatic check/);
  assert.match((await stop(RUNNER, payload(`${LONG_EN} It shows 保存.`))).reason, /automatic check/);
});

test("url-account's reason and rules say how to run `whose`", async () => {
  for (const said of [(await stop(RUNNER, payload(LINK))).reason, (await run(RUNNER, ["rules"])).stdout]) {
    assert.equal(said.match(/run-gates\.ts["']? whose URL/g)?.length, 1);
  }
});

test("the escape token passes with a notice", async () => {
  const { decision, notice } = await stop(RUNNER, payload(`${LONG_EN} ${LINK}\n${FOOTER_EN}\n[URL-ACCOUNT-OK]`));
  assert.deepEqual([decision, notice.includes("[URL-ACCOUNT-OK]")], ["pass", true]);
});

test("--exit-2 blocks on stderr, without the words that make Claude Code drop it", async () => {
  const input = payload("Fixed the No such file or directory error.");
  const { code, stdout, stderr } = await run(RUNNER, ["--exit-2"], { input });
  assert.deepEqual([code, stdout], [2, ""]);
  assert.match(stderr, /^\[DONE-CLAIM\][^]*missing file/);
});

test("a reply that passes at once is not kept", async () => {
  const home = newFolder();
  await stop(RUNNER, payload("A private remark."), { home, env: { GATES_STATE_DIR: "~/state" } });
  assert.doesNotMatch(readFileSync(join(home, "state/s1.stops"), "utf8"), /private/);
});

test("the state holds no prompt, and a blocked reply only until the next turn", async () => {
  const home = newFolder();
  const state = () => readFileSync(join(home, ".local/state/stop-gates/s1.stops"), "utf8");
  const gemini = { session_id: "s1", hook_event_name: "AfterAgent" };
  await stop(RUNNER, { ...gemini, prompt: "A secret wish.", prompt_response: `A private remark: ${LINK}` }, { home });
  assert.deepEqual([/secret/.test(state()), /private/.test(state())], [false, true]);
  await stop(RUNNER, { ...gemini, prompt: "Thanks.", prompt_response: "You are welcome." }, { home });
  assert.deepEqual([/private/.test(state()), state().includes(LINK)], [false, true]);
});

test("a lone gate does not take a reply that its sibling just blocked for a retry", async () => {
  const [home, input] = [newFolder(), payload(`${LINK}/${"x".repeat(200)}`)];
  assert.equal(
    decisions([await stop(URL_GATE, input, { home }), await stop(FOOTER_GATE, input, { home })]),
    "block block",
  );
});

// Secrets

const SECRET_LINKS = [
  "https://ci:hunter2@github.com/acme/app",
  `${LINK}?token=hunter2&a=(b)&c=hunter2`,
  `[the bill](${LINK}/a#access_token=hunter2)`,
  `${LINK}/b?q=請求&key=hunter2`,
  "`postgres://app:hunter2@db.example/app`",
];

test("the state holds no password, query or fragment, in a kept reply either", async () => {
  const home = newFolder();
  const text = `Fixed ${SECRET_LINKS.join(" and ")}`;
  assert.equal(decisions(await turn(RUNNER, [text, `${text} (account unknown)`, text], { home })), "block block pass");
  const state = readFileSync(join(home, ".local/state/stop-gates/s1.stops"), "utf8");
  assert.deepEqual([state.includes("hunter2"), state.includes("github.com/acme/app")], [false, true]);
});

test("a retry is judged as if the kept reply had its secrets", async () => {
  const document = "https://docs.google.com/document/d/1/edit?usp=sharing&authuser=ops@example.com";
  const secret = `${LINK}?token=${"s".repeat(200)}`;
  const after = async (...replies: string[]) => decisions(await turn(RUNNER, replies, { env: ATTENDED }));
  assert.equal(await after(`Fixed.\n${document}`, EVIDENCE), "block pass");
  assert.equal(await after(`See ${secret}\n${FOOTER_EN}`, `${secret} (open as **ops**)`), "block pass");
  assert.equal(await after(`See ${secret} (open as **ops**)`, "Sorry."), "block block"); // it was long enough for a footer
});

test("wired by hand, the runner keeps its compiled code in the home folder", async () => {
  const [home, TMPDIR] = [newFolder(), newFolder()];
  await stop(RUNNER, payload("Hello."), { home, env: { NODE_COMPILE_CACHE: undefined, TMPDIR } });
  assert.deepEqual([readdirSync(TMPDIR), readdirSync(join(home, ".cache"))], [[], ["stop-gates"]]);
});
