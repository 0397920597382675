/** pi has no command hooks, so `install` writes this extension around the JSON of its entries, and it runs them. */
export const PI_EXTENSION: { before: string; after: string } = {
  before: `// Written by stop-gates' install, and removed by its uninstall. It runs the commands below as hooks.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

const HOOKS = `,
  after: `// end of HOOKS

function run(event, ctx, more) {
  const { sessionManager: session, cwd } = ctx;
  const ids = { session_id: session.getSessionId(), transcript_path: session.getSessionFile() ?? null };
  const input = JSON.stringify({ hook_event_name: event, cwd, mode: ctx.mode, ...ids, ...more });
  const project = fileURLToPath(new URL("../..", import.meta.url));
  return (HOOKS[event] ?? []).map(({ command, args = [], env: own }) => {
    const runtime = existsSync(command) ? command : basename(command); // an upgrade may have removed it
    const given = args.map((arg) => arg.replace("\${PI_PROJECT_DIR}", () => project));
    const env = { ...process.env, NODE_COMPILE_CACHE: join(homedir(), ".cache", "stop-gates"), ...own };
    const { stdout, stderr, status, error } = spawnSync(runtime, given, { cwd, env, input, timeout: 20000 });
    const text = String(stdout ?? "").trim();
    const answer = text.startsWith("{") ? JSON.parse(text) : { rules: text };
    const notice = status === 0 ? answer.systemMessage : "stop-gates: The hook failed. " + (error?.message ?? stderr);
    if (notice && ctx.hasUI) ctx.ui.notify(notice, "warning");
    else if (notice) console.error(notice);
    return answer;
  });
}

export default function (pi) {
  let rules;
  let isRetry = false;
  pi.on("before_agent_start", (event, ctx) => {
    isRetry = false;
    rules ??= run("SessionStart", ctx).map((answer) => answer.rules ?? "").join("\\n\\n");
    return { systemPrompt: event.systemPrompt + "\\n\\n" + rules };
  });
  pi.on("agent_before_settle", (event, ctx) => {
    if (event.outcome !== "completed") return;
    const last = (role) => ctx.sessionManager.getBranch().findLast((entry) => entry.message?.role === role);
    const textOf = (content = []) => content.map?.((part) => part.text ?? "").join("") ?? content;
    const answers = run("Stop", ctx, {
      outcome: event.outcome,
      prompt_id: last("user")?.id,
      prompt: textOf(last("user")?.message.content),
      last_assistant_message: textOf(last("assistant")?.message.content),
      stop_hook_active: isRetry,
    });
    const content = answers.flatMap((answer) => answer.reason ?? []).join("\\n");
    isRetry = content !== "";
    const feedback = { type: "custom_message", customType: "stop-gates", content, display: true };
    if (isRetry) return { continue: true, entries: [...event.entries, feedback] };
  });
}
`,
};
