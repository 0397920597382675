/** The rarer rows and arguments that hosts write, each read on its own. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { recordOf, type Step } from "../done-claim-gate.ts";
import { prompt, row, toolCall, transcript } from "./support/transcript.ts";

const use = (name: string, input: object, id = "1") => ({ type: "tool_use", id, name, input });
const claude = (...blocks: object[]) => row("assistant", blocks);
const droid = (role: string, content: object[], more = {}) => ({
  type: "message",
  message: { role, content, ...more },
});
const said = (text: string) => [{ type: "text", text }];
const copilot = (type: string, data: object) => ({ type, data });

function gemini(response: object) {
  const call = {
    id: "1",
    name: "run_shell_command",
    args: { command: "ls" },
    result: [{ functionResponse: { response } }],
  };
  return { type: "gemini", content: "", toolCalls: [call] };
}

/** A call of Codex's, and the status line of its answer. */
function codex(call_id: string, name: string, input: object, status: string) {
  return [
    { payload: { type: "function_call", call_id, name, arguments: JSON.stringify(input) } },
    { payload: { type: "function_call_output", call_id, output: `Wall time: 1s\n${status}\nOutput:\n` } },
  ];
}

/** A behaviour, the rows, and what must hold of each step that is no gap, oldest first. */
const ROWS: [string, object[], ...Partial<Step>[]][] = [
  ["thinking is no step", [claude({ type: "thinking" }, ...said("Hi."))], { kind: "reply" }],
  ["an error in the model's name is no reply", [{
    type: "assistant",
    message: { model: "<synthetic>", content: "529" },
  }]],
  ["a fetch by prompt is a search", [claude(use("web_fetch", { prompt: "Read https://a.example" }))], {
    kind: "search",
  }],
  ["a whole read is not partial", [claude(use("Read", { file_path: "a.md" }))], { isPartial: undefined }],
  ["an edit that shows no text has no changes", [claude(use("Edit", { file_path: "a.ts" }))], { changes: undefined }],
  ["a relative folder is none", [claude(use("Bash", { command: "ls", workdir: "web" }))], { cwd: undefined }],
  [
    "two calls at once under one id are two",
    [claude(use("Bash", { command: "ls" }), use("Bash", { command: "pwd" }))],
    { text: "ls" },
    { text: "pwd" },
  ],
  ["droid: an empty message is no prompt", [droid("user", [])]],
  ["droid: our own feedback is no prompt", [droid("user", said("[FOOTER]\nstop-gates: Block 1/2"))], { kind: "note" }],
  ["droid: a prompt may quote us", [droid("user", said("Why this?\nstop-gates: OK"))], { kind: "prompt" }],
  [
    "droid: a prompt after a hook that said something else is the user's",
    [droid("user", [], { hookResults: [{ stdout: '{"reason":"Again."}' }] }), droid("user", said("Stop there."))],
    { kind: "prompt" },
  ],
  [
    "gemini: a command that expands to other words is a prompt",
    [{ type: "user", content: "Review the diff.", displayContent: [{ text: "/review" }] }],
    { kind: "prompt", text: "/review" },
  ],
  ["gemini: an answer of no known shape has no status", [gemini({ words: "a" })], { kind: "shell", status: undefined }],
  ["gemini: a process group alone means exit 0", [gemini({ output: "a.ts\nProcess Group PGID: 7" })], { status: "ok" }],
  ["copilot: other news is a note", [copilot("system.notification", { content: "Idle." })], { kind: "note" }],
  ...["read_agent", "write_agent"].map((toolName): typeof ROWS[number] => [
    `copilot: ${toolName} hides nothing`,
    [copilot("tool.execution_start", { toolCallId: "1", toolName, arguments: {} })],
    { kind: "agent", isFollowed: true },
  ]),
  [
    "codex: a command ends with the last of several polls",
    [
      ...codex("1", "exec_command", { cmd: "npm test" }, "Process running with session ID 7"),
      ...codex("2", "write_stdin", { session_id: 7 }, "Process running with session ID 7"),
      ...codex("3", "write_stdin", { session_id: 7 }, "Process exited with code 1"),
    ],
    { kind: "shell", status: "failed" },
    { kind: "other" },
    { kind: "other" },
  ],
  [
    "codex: a bad exit code without output is a failure, and no denial",
    [{ payload: { item: { type: "CommandExecution", id: "1", command: "ls", status: "failed", exit_code: 2 } } }],
    { status: "failed" },
  ],
];

for (const [name, rows, ...expected] of ROWS) {
  test(name, () => {
    const steps = [...recordOf(transcript(rows))].filter(({ kind }) => kind !== "gap").reverse();
    const shown = steps.map((step, index) =>
      Object.keys(expected[index] ?? step).map((key) => step[key as keyof Step])
    );
    assert.deepEqual(shown, expected.map(Object.values));
  });
}

test("a transcript that is missing is a gap, and one of a bare turn is not", () => {
  const kindsIn = (file: string) => [...recordOf(file, "p1")].map(({ kind }) => kind);
  assert.deepEqual([kindsIn("/nowhere.jsonl"), kindsIn(transcript([prompt("Go.", "p1")]))], [["gap"], ["prompt"]]);
});

test("a transcript that ends in another turn is a gap", () => {
  const file = transcript([prompt("Go.", "p0"), ...toolCall({ name: "Bash", command: "ls" })]);
  assert.deepEqual([...recordOf(file, "p1")].map(({ kind }) => kind), ["gap"]);
});

test("on a host without turn ids, a turn of no calls is whole once its reply is written", () => {
  const pi = (id: string, role: string, text: string) => ({
    type: "message",
    id,
    message: { role, content: said(text), timestamp: 1 },
  });
  const turns = {
    pi: [pi("p1", "user", "Go."), pi("r1", "assistant", "OK.")],
    droid: [droid("user", said("Go.")), droid("assistant", said("OK."))],
    copilot: [copilot("user.message", { content: "Go." }), copilot("assistant.message", { content: "OK." })],
    gemini: [{ type: "user", content: "Go." }, { type: "gemini", content: "OK." }],
    qwen: ["user", "assistant"].map((type) => ({ type, message: { parts: [{ text: "Go." }] } })),
  };
  const hasGap = (rows: object[], turn = "p1") =>
    [...recordOf(transcript(rows), turn)].some(({ kind }) => kind === "gap");
  assert.deepEqual(Object.entries(turns).filter(([, rows]) => hasGap(rows)), []);
  assert.deepEqual([hasGap(turns.droid.slice(0, 1)), hasGap(turns.pi.slice(0, 1)), hasGap(turns.pi, "p2")], [
    true,
    false,
    true,
  ]);
});
