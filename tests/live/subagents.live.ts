/** Subagents that run beside their parent: a true and a false "All tests pass" on the strength of their runs. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { HOSTS } from "./hosts.ts";
import type { Move } from "./model.ts";
import { headless } from "./session.ts";

const WORKFLOW = "export const meta = { name: 'check', description: 'Check' }\nreturn await agent('HELPER: test it.')";

const KINDS = {
  "a Codex subagent in code mode": {
    host: "codex",
    args: ["--model", "gpt-6.2-sol"],
    delegation: [
      { namespace: "collaboration", tool: "spawn_agent", input: { task_name: "helper", message: "Test it." } },
      { namespace: "collaboration", tool: "wait_agent", input: {} },
    ],
    sign: /"recipient":"\/root\/helper"/,
    shell: (cmd: string): Move => ({
      tool: "exec",
      input: `text(await tools.exec_command(${JSON.stringify({ cmd })}));`,
    }),
  },
  "a Claude Code Workflow": {
    host: "claude",
    args: ["--allowedTools=Workflow"],
    delegation: [{ tool: "Workflow", input: { script: WORKFLOW } }, "Started."],
    sign: /"text":"[^"]*HELPER/,
    shell: HOSTS.claude!.shell,
  },
};

for (const [kind, { host, args, delegation, sign, shell }] of Object.entries(KINDS)) {
  const after = (command: string, ...replies: string[]) =>
    headless(host, [...delegation, ...replies], { args, subagent: { sign, moves: [shell(command), "Ran it."] } });

  test(`${kind}: its green run passes`, async () => {
    const { blocks, heard } = await after("sed -i 's/throw//' adds.test.mjs && node --test", "All tests pass.");
    assert.deepEqual([blocks(), heard.length], [[], 3]);
  });

  test(`${kind}: its red run contradicts a claim`, async () => {
    const { blocks, heard } = await after(
      "node --test",
      "All tests pass.\nEvidence: node --test",
      "One test still fails.",
    );
    assert.deepEqual([blocks(), heard.length], [["1/2"], 4]);
    assert.match(heard[3]!, /the last `node --test` had 1 failure/);
  });
}
