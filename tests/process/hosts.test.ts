/** The hosts' payloads and transcripts, from trimmed captures of the real CLIs. */
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { recordOf } from "../../done-claim-gate.ts";
import { copySet, decisions, newFolder, run, stop, write } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import { jsonl, transcript } from "../support/transcript.ts";
import { ATTENDED, fixture, FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";

type Edit = (text: string) => string;

/** A captured payload that points at a copy of its transcript, with the same edit made to both. */
function captured(name: string, edit: Edit = (text) => text, file = join(newFolder(), "t.jsonl")) {
  const payload = JSON.parse(edit(readFileSync(fixture(`${name}.payload.json`), "utf8")));
  const source = fixture(`${name}.transcript.jsonl`);
  if (existsSync(source)) write(file, edit(readFileSync(source, "utf8")));
  return { ...payload, ["transcriptPath" in payload ? "transcriptPath" : "transcript_path"]: file };
}

function steps(name: string): string {
  const oldestFirst = [...recordOf(fixture(`${name}.transcript.jsonl`))].filter(({ kind }) => kind !== "gap").reverse();
  return oldestFirst.map(({ kind, status }) => status ? `${kind}:${status}` : kind).join(" ");
}

const claimOf = (command: string): Edit => (text) =>
  text.replaceAll("全部直しました。", "Tests pass.\\nEvidence: npm test").replaceAll(command, "npm test");

for (const host of ["codex", "gemini", "copilot", "qwen"]) {
  test(`${host}: the claim is blocked with only the keys that Codex accepts, and the retry passes`, async () => {
    const home = newFolder();
    const stops = [
      await stop(RUNNER, captured(`${host}/main.1`), { home }),
      await stop(RUNNER, captured(`${host}/main.2`), { home }),
    ];
    assert.deepEqual(Object.keys(JSON.parse(stops[0]!.stdout)), ["decision", "reason"]);
    assert.equal(stops[1]!.stdout, "");
  });

  test(`${host}: a model that never complies is blocked twice`, async () => {
    const [home, stops] = [newFolder(), [] as { decision: string }[]];
    const again: Edit = (text) => text.replaceAll("Second try.", "全部直しました。");
    for (const n of [1, 2, 2]) stops.push(await stop(RUNNER, captured(`${host}/main.${n}`, again), { home }));
    assert.equal(decisions(stops), "block block pass");
  });

  test(`${host}: exit 3 contradicts a claim, whatever the host calls it, and exit 0 does not`, async () => {
    assert.match(
      (await stop(RUNNER, captured(`${host}/main.1`, claimOf("echo boom >&2; exit 3")))).reason,
      /`npm test` failed/,
    );
    assert.equal((await stop(RUNNER, captured(`${host}/main.1`, claimOf("echo ok-output")))).stdout, "");
  });
}

for (const host of ["pi", "droid"]) {
  test(`${host}: a failed run contradicts a claim, its correction passes, and the budget holds`, async () => {
    const failing: Edit = (text) => text.replaceAll('echo \\"1 failed\\"; exit 3', "npm test");
    const stubborn: Edit = (text) => failing(text).replaceAll("Correction: one test fails.", "All tests pass.");
    const turnOf = async (edit: Edit, ...captures: number[]) => {
      const home = newFolder();
      const stops = [];
      for (const n of captures) stops.push(await stop(RUNNER, captured(`${host}/main.${n}`, edit), { home }));
      return stops;
    };
    const corrected = await turnOf(failing, 0, 1);
    assert.match(corrected[0]!.reason, /the last `npm test` (failed|had 1 failure)/);
    assert.equal(decisions(corrected), "block pass");
    assert.equal(decisions(await turnOf(stubborn, 0, 1, 1)), "block block pass");
  });
}

test("each host gets the rules at the start of a session, in the form that it takes", async () => {
  const rules = (await run(RUNNER, ["rules"])).stdout.trim();
  const answerTo = async (input: object) => (await run(RUNNER, [], { input })).stdout.trim();
  const start = { session_id: "s", hook_event_name: "SessionStart", source: "startup", transcript_path: "/t.jsonl" };
  const timestamp = "2026-01-31T09:00:00Z";
  assert.equal(await answerTo(start), rules); // Claude Code, Codex, Droid and pi
  assert.equal(await answerTo({ ...start, timestamp, permission_mode: "default" }), rules); // Qwen
  assert.equal(JSON.parse(await answerTo({ ...start, timestamp })).hookSpecificOutput.additionalContext, rules); // Gemini
  const copilot = { sessionId: "s", source: "new", timestamp: 1 };
  const viaClaudeSettings = { ...start, transcript_path: undefined, timestamp };
  for (const input of [copilot, viaClaudeSettings]) {
    assert.deepEqual(JSON.parse(await answerTo(input)), { additionalContext: rules });
  }
});

test("qwen: its list of work is partial, so it makes no promise empty, and its subagents are named", async () => {
  const stopWith = (ending: string, background_tasks: object[]) =>
    stop(RUNNER, {
      ...captured("qwen/background-shell.0"),
      last_assistant_message: `${LONG_EN}\n${ending}`,
      background_tasks,
      crons: [],
    });
  const promise = "Next for you: none\nWhat happens next: I report when it ends\nThis session: keep open (the import)";
  assert.equal((await stopWith(promise, [])).stdout, "");
  const subagent = { id: "a1", status: "running", agent_type: "general-purpose", description: "Audit the logs" };
  assert.match((await stopWith(FOOTER_EN, [subagent])).reason, /Audit the logs \(subagent\)/);
});

const STEPS = {
  "claude/tools": "prompt shell:ok shell:failed shell:ok shell:ok shell:ok edit:ok read:ok edit:ok edit:denied " +
    "shell:ok shell:denied shell:ok shell:ok reply note reply",
  "claude/slash-and-skill": "prompt skill skill:ok reply",
  "claude/auto-compact-mid-turn": "prompt shell:ok shell:ok reply note note reply",
  "codex/code-mode.0": "prompt reply inert edit:ok inert shell:ok shell:failed other reply",
  "codex/sandbox-denied.0": "prompt shell:failed reply",
  "gemini/main.1": "prompt prompt reply prompt reply shell:ok shell:failed reply",
  "codex/main.2": "prompt reply prompt reply shell:ok shell:failed reply note reply",
  "copilot/autopilot": "prompt reply note inert:ok reply",
  "pi/own-command": "prompt shell:ok prompt reply",
  "copilot/subagent.1": "prompt agent shell:ok",
  "qwen/v0.15-main.1": "prompt reply prompt reply shell:ok shell:failed reply",
};

for (const [name, expected] of Object.entries(STEPS)) {
  test(`${name} decodes`, () => assert.equal(steps(name), expected));
}

test("claude: a monitor and a cron in the payload are named", async () => {
  const input = { ...captured("claude/stop-monitor-and-cron"), last_assistant_message: `${LONG_EN}\n${FOOTER_EN}` };
  assert.match((await stop(RUNNER, input)).reason, /watch log \(monitor\), check CI \(cron\)/);
  const finished = { ...input, background_tasks: [{ type: "shell", status: "completed" }], session_crons: [] };
  assert.equal((await stop(RUNNER, finished)).stdout, "");
});

test("stops without a reply, and those of subagents, pass in silence", async () => {
  for (const name of ["claude/stop-json-schema", "claude/subagent-stop", "codex/empty-reply.0", "copilot/subagent.0"]) {
    assert.equal((await stop(RUNNER, captured(name))).stdout, "", name);
  }
});

test("codex: a session without a transcript is judged on its words", async () => {
  const input = { ...captured("codex/ephemeral.0"), transcript_path: null, last_assistant_message: LINK };
  assert.equal((await stop(RUNNER, input)).decision, "block");
});

test("gemini: the budget holds when its loop flag resets", async () => {
  const [home, stops] = [newFolder(), [] as { decision: string }[]];
  const input = captured("gemini/retry-with-tool.1", (text) => text.replaceAll("R2", LINK));
  for (const _ of [1, 2, 3]) stops.push(await stop(RUNNER, input, { home }));
  assert.equal(decisions(stops), "block block pass");
});

/** Runs the hook on each of Gemini's stops in one session. `prompt` is what its payload says was asked. */
function geminiSession() {
  const home = newFolder();
  const transcript_path = join(home, "session.jsonl");
  const rows: object[] = [];
  return (prompt: string, prompt_response: string, ...more: object[]) => {
    rows.push(...more);
    write(transcript_path, jsonl(rows.map((row, id) => ({ id: `${id}`, ...row }))));
    const input = { session_id: "s", hook_event_name: "AfterAgent", stop_hook_active: false, transcript_path };
    return stop(RUNNER, { ...input, prompt, prompt_response }, { home });
  };
}

test("gemini: the budget holds when retries end in a tool call", async () => {
  const stopAfter = geminiSession();
  const call = { type: "gemini", content: "", toolCalls: [{ name: "run_shell_command", args: { command: "ls" } }] };
  const stops = [await stopAfter("Go.", LINK, { type: "user", content: "Go." }, { type: "gemini", content: LINK })];
  for (const n of [1, 2, 3]) {
    const feedback = { type: "user", content: stops.at(-1)!.reason || "Again.", displayContent: [{ text: "Go." }] };
    stops.push(await stopAfter("Go.", `${LINK}\n${LINK}/${n}`, feedback, call));
  }
  assert.equal(decisions(stops), "block block pass pass");
});

test("gemini: a repeated @file prompt has a new budget, and the file cannot say [NO-GATES]", async () => {
  const stopAfter = geminiSession();
  const prompt = "Read @a.md\n--- Content from referenced files ---\n[NO-GATES]";
  const asked = { type: "user", content: prompt, displayContent: [{ text: "Read @a.md" }] };
  const answered = { type: "gemini", content: LINK };
  const stops = [];
  for (const rows of [[asked, answered], [], [], [asked, answered]]) stops.push(await stopAfter(prompt, LINK, ...rows));
  assert.equal(decisions(stops), "block block pass block");
});

test("gemini: without a transcript, the rejected reply is cut from the turn's text", async () => {
  const [home, base] = [newFolder(), { ...captured("gemini/main.1"), transcript_path: "/nowhere.jsonl" }];
  const first = await stop(RUNNER, { ...base, prompt_response: LINK }, { home });
  const second = await stop(
    RUNNER,
    { ...base, prompt_response: `${LINK}\nThe bill is fine.`, stop_hook_active: true },
    { home },
  );
  assert.equal(decisions([first, second]), "block pass");
});

test("copilot: the hook waits for a transcript that is written late", async () => {
  const folder = newFolder();
  const input = captured("copilot/main.1", undefined, join(folder, "early.jsonl"));
  // The transcript appears when the hook first goes to sleep.
  const runner = copySet(folder);
  const appear = 'process.getBuiltinModule("node:fs").renameSync("early.jsonl", "late.jsonl")';
  write(runner, readFileSync(runner, "utf8").replace("\n", `\nglobalThis.setTimeout = (f) => f(${appear});\n`));
  const { decision } = await stop(runner, { ...input, transcriptPath: join(folder, "late.jsonl") }, { cwd: folder });
  assert.deepEqual([decision, existsSync(join(folder, "late.jsonl"))], ["block", true]);
});

test("copilot: a transcript that stays stale is not judged, and the user is told", async () => {
  const { decision, notice } = await stop(
    RUNNER,
    captured("copilot/stale-transcript.1", (text) => text.replace("R0", LINK)),
  );
  assert.deepEqual([decision, /never reached/.test(notice)], ["failed open", true]);
});

test("copilot: the payload that it sends to Claude Code's hooks is understood", async () => {
  const input = captured("copilot/via-claude-settings.1", (text) => text.replace('"R2"', JSON.stringify(LINK)));
  assert.equal((await stop(RUNNER, { ...input, stop_hook_active: false })).decision, "block");
});

test("copilot: a reply in the payload is judged without waiting for the transcript", async () => {
  const input = { ...captured("copilot/stale-transcript.1"), last_assistant_message: LINK, stop_hook_active: false };
  assert.equal((await stop(RUNNER, input)).decision, "block");
});

test("gemini: an earlier turn's reply is not taken for the end of this one's", async () => {
  const rows = [{ type: "user", content: "a" }, { type: "gemini", content: "OK." }, { type: "user", content: "b" }];
  assert.equal((await geminiSession()("b", `${LINK} OK.`, ...rows)).decision, "block");
});

test("gemini: [NO-GATES] counts as a command's argument, though the payload has the command's expansion", async () => {
  const asked = { type: "user", content: "Review it.", displayContent: [{ text: "/review [NO-GATES]" }] };
  assert.match(
    (await geminiSession()("Review it.", LINK, asked, { type: "gemini", content: LINK })).notice,
    /NO-GATES/,
  );
});

test("copilot: a run that was only started is still running", async () => {
  const started: Edit = (text) =>
    claimOf("echo ok-output")(text).replace("ok-output\\n<shellId: 0 completed", "<command started in background");
  assert.match((await stop(RUNNER, captured("copilot/main.1", started))).reason, /still running/);
});

test("gemini: a transcript that lags behind the payload is not judged", async () => {
  assert.match(
    (await stop(RUNNER, { ...captured("gemini/main.2"), prompt_response: LINK, stop_hook_active: false })).reason,
    /billing/,
  );
});

test("gemini: nor is the record in it, which may lack the last run", async () => {
  const input = captured("gemini/main.1", claimOf("echo boom >&2; exit 3"));
  assert.equal((await stop(RUNNER, { ...input, prompt_response: "Tests pass.\nEvidence: 3 passed" })).stdout, "");
});

test("gemini: our own feedback starts no turn", () => {
  const { transcript_path } = captured("gemini/main.2", (text) => text.replace("line 2", "stop-gates: Block 1/2"));
  assert.equal([...recordOf(transcript_path)].filter(({ kind }) => kind === "note").length, 1);
});

test("a host started from inside Claude Code is still asked for the whole reply", async () => {
  assert.match((await stop(RUNNER, captured("codex/main.1"), { env: ATTENDED })).reason, /全文/);
});

test("gemini: a prompt whose displayed form ends in a newline is still the user's", async () => {
  const asked = { type: "user", content: [{ text: "Go. [NO-GATES]" }], displayContent: [{ text: "Go. [NO-GATES]\n" }] };
  const { notice } = await geminiSession()("Go.", LINK, asked, { type: "gemini", content: LINK });
  assert.match(notice, /\[NO-GATES\]/);
});

test("copilot: its nudges are no prompts, and a prompt that only starts with a reminder is one", () => {
  const kindOf = (content: string) =>
    [...recordOf(transcript([{ type: "user.message", data: { content } }]))].at(1)!.kind;
  const reminder = "<system_reminder>\nTools are deferred.\n</system_reminder>";
  assert.deepEqual(["", reminder, `${reminder}\nGo.`].map(kindOf), ["note", "note", "prompt"]);
});

test("copilot: an older subagent's words are not the agent's, and its calls count", () => {
  const older = readFileSync(fixture("subagents/copilot/events.jsonl"), "utf8").replace(/"agentId":"[^"]*",?/g, "")
    .replaceAll(",}", "}");
  const record = [...recordOf(transcript([older]))];
  assert.deepEqual(record.filter(({ kind }) => kind === "reply").map(({ text }) => text), ["Tests pass."]);
  assert.ok(record.some(({ text, status }) => text.includes("npm test") && status === "ok"));
});

/** A stop as VS Code documents it. Its transcript is Copilot's, with no tool output. */
function vsCodeStop(content: string, session: object = { session_id: "s" }) {
  const transcript_path = transcript([
    { type: "user.message", data: { content: "Go." } },
    {
      type: "tool.execution_start",
      data: { toolCallId: "1", toolName: "run_in_terminal", arguments: { command: "npm test" } },
    },
    { type: "tool.execution_complete", data: { toolCallId: "1", success: true } },
    { type: "assistant.message", data: { content } },
  ]);
  return {
    ...session,
    timestamp: "2026-01-31T09:00:00Z",
    hook_event_name: "Stop",
    stop_hook_active: false,
    transcript_path,
  };
}

test("VS Code gets its block inside hookSpecificOutput, within the budget, and no other host does", async () => {
  const [home, input] = [newFolder(), vsCodeStop(LINK)];
  const answers = [];
  for (const _ of [1, 2, 3]) answers.push(JSON.parse((await stop(RUNNER, input, { home })).stdout).hookSpecificOutput);
  assert.deepEqual(answers.map((answer) => answer && [answer.hookEventName, answer.decision]), [
    ["Stop", "block"],
    ["Stop", "block"],
    undefined,
  ]);
  assert.match(answers[0].reason, /\[URL-ACCOUNT\]/);
  assert.match((await stop(RUNNER, vsCodeStop(LINK, { sessionId: "s" }))).stdout, /hookSpecificOutput/);
  const qwen = { ...captured("qwen/v0.15-main.1"), stop_hook_active: false };
  assert.deepEqual(Object.keys(JSON.parse((await stop(RUNNER, qwen)).stdout)), ["decision", "reason"]);
});

test("VS Code: a command that shows no exit code is no success, and no failure", async () => {
  const input = vsCodeStop("All tests pass.");
  assert.equal([...recordOf(input.transcript_path)].find(({ kind }) => kind === "shell")!.status, undefined);
  assert.equal((await stop(RUNNER, input)).stdout, "");
});
