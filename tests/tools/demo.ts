/** Runs the real hook on a bad reply and then on its correction, in a temporary HOME. */
import { newFolder, payload, stop } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";

const BAD = `I read all 13 invoices and moved the duplicates to the archive. Three of them were charged to the old
project, so this month's total is higher than planned. You can change the project that pays at
https://console.cloud.google.com/billing`;

const CORRECTED = `${BAD} (open as **team@example.com**)

Evidence: opened each file in invoices/ and counted 13.

Next for you: change the paying project
What happens next: none (done)
This session: safe to close`;

const home = newFolder();
const indented = (text: string): string => text.replace(/^(?=.)/gm, "    ");

for (const [reply, expected] of [[BAD, "block"], [CORRECTED, "pass"]] as const) {
  const input = payload(reply, { stop_hook_active: reply === CORRECTED });
  const { decision, reason, notice } = await stop(RUNNER, input, { home });
  console.log(`The agent replies:\n\n${indented(reply)}\n`);
  console.log(decision === "block" ? `The hook blocks it:\n\n${indented(reason)}\n` : `The hook passes it. ${notice}`);
  if (decision !== expected) process.exitCode = 1;
}
