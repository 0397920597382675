/** Drives a CLI's interactive screen in a private tmux. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { exec } from "../support/process.ts";
import type { Move } from "./model.ts";
import { startSession, waitFor } from "./session.ts";

/** How each is started, and what it shows when it is ready for a prompt. */
const SCREENS = {
  claude: { args: [], ready: /❯/ },
  codex: { args: ["--sandbox", "workspace-write", "--no-alt-screen"], ready: /›/ },
  copilot: { args: ["--allow-all-tools"], ready: /commands/ },
};

/** Codex leaves a daemon behind. This session's processes are known by its temporary HOME. */
function endProcessesOf(home: string): void {
  for (const id of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      if (readFileSync(`/proc/${id}/environ`, "utf8").split("\0").includes(`HOME=${home}`)) {
        process.kill(Number(id), "SIGKILL");
      }
    } catch {
      // It has already ended.
    }
  }
}

/** Types the prompts, and reads the screen once it shows `ending`. */
export async function onScreen(
  t: TestContext,
  script: Move[],
  ending: string,
  prompts = ["Do the task."],
  host = "claude",
) {
  const { args, ready } = SCREENS[host as keyof typeof SCREENS];
  const session = await startSession(host, script);
  const { home } = session.options;
  const tmux = (...args: string[]) =>
    exec(["tmux", "-u", "-f", "/dev/null", "-S", join(home, "tmux"), ...args], session.options);
  const screen = async () => (await tmux("capture-pane", "-p", "-S", "-200")).stdout.replace(/\n{3,}/g, "\n\n").trim();
  t.after(async () => {
    t.diagnostic(await screen());
    await tmux("kill-server");
    endProcessesOf(home);
    session.close();
  });
  await tmux("new-session", "-d", "-x", "120", "-y", "100", "env", session.cli, ...args);
  await waitFor("the prompt", async () => ready.test(await screen()));
  await sleep(host === "claude" ? 0 : 3000);
  for (const prompt of prompts) {
    await tmux("send-keys", "-l", prompt);
    await sleep(1000);
    await tmux("send-keys", "Enter");
    await waitFor("a request to the model", () => session.heard.length);
  }
  await waitFor(ending, async () => (await screen()).includes(ending));
  await sleep(2000); // long enough for a block that must not come
  return { ...session, screen: await screen() };
}
