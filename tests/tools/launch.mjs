/** Runs a TypeScript file with this Node if it can strip types, and otherwise with one that npx fetches. */
import { spawnSync } from "node:child_process";

const FLAGS = ["--experimental-strip-types", "--no-warnings"];

/** @param {string} node */
function stripsTypes(node) {
  return spawnSync(node, [...FLAGS, "-e", ""]).status === 0;
}

/** @returns {string} the path of a Node 24 */
function fetchNode() {
  console.error(`Node ${process.versions.node} cannot run TypeScript, so npx fetches Node 24 for this command.`);
  const found = spawnSync("npx -y node@24 -p process.execPath", { shell: true, stdio: ["ignore", "pipe", "inherit"] });
  const node = String(found.stdout).trim();
  if (node && stripsTypes(node)) return node;
  console.error("npx gave no Node 24: it needs the network, and install scripts on. Install Node 22.6 or later.");
  process.exit(1);
}

const node = stripsTypes(process.execPath) ? process.execPath : fetchNode();
process.exitCode = spawnSync(node, [...FLAGS, ...process.argv.slice(2)], { stdio: "inherit" }).status ?? 1;
