#!/usr/bin/env node
/**
 * stop-gates: runs all the gates as one Stop hook, so that the agent hears about every problem at once.
 *
 * Keep this file beside the gates, with a package.json that says `"type": "module"`. Then:
 *
 *   node run-gates.ts install    registers it, and checks that it works
 *   node run-gates.ts --help     lists the commands and settings; GATES_OFF=1 switches everything off
 *
 * To add a gate, import it and put it in the list. To remove one, delete its import and its entry.
 *
 * Loading the gates is the slow part, so as a hook this file has Node keep them compiled in ~/.cache/stop-gates. It
 * sets V8's --no-lazy flag while they load, since the cache holds only what was compiled then. Each gate's header
 * lists what else the hook does on your machine.
 */
const isNode = !("Deno" in globalThis) && !("Bun" in globalThis);
const isHookRun = isNode && import.meta.main && process.argv.slice(2).every((arg) => arg === "--exit-2");
const home = isHookRun && process.env[process.platform === "win32" ? "USERPROFILE" : "HOME"];
if (home) process.getBuiltinModule("node:module").enableCompileCache(`${home}/.cache/stop-gates`);
const v8 = home ? process.getBuiltinModule("node:v8") : undefined;

v8?.setFlagsFromString("--no-lazy");
const urlAccount = await import("./url-account-gate.ts");
const footer = await import("./footer-gate.ts");
const doneClaim = await import("./done-claim-gate.ts");
v8?.setFlagsFromString("--lazy");

export const gates = [
  urlAccount.gate,
  footer.gate,
  doneClaim.gate,
];

const tools = "./.tools/cli.ts"; // optional, and never loaded in a stop: other hosts, log, replay and the browser
const anyGate = gates.find((gate) => gate?.run); // each of ours carries the same hook and commands
if (!anyGate) throw new Error("stop-gates: the list needs at least one of the three gates, of 3.0.0 or later.");
await anyGate.run!(gates, import.meta, () => import(tools));
