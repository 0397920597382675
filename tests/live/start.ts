/**
 * `npm run test:live [-- FILTER]` fetches the seven CLIs outside the checkout, then runs the live tests with loopback
 * as their only network and an empty environment. Linux only; it needs unshare, ip, git, tmux, zsh, fish, chromium and
 * PowerShell 7.
 */
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { HOSTS } from "./hosts.ts";

const folder = process.env.STOP_GATES_CLIS ?? join(homedir(), ".cache", "stop-gates-clis");
const env = { ...process.env, PATH: `${dirname(process.execPath)}:${process.env.PATH}` };

const pwsh = String(spawnSync("sh", ["-c", "command -v pwsh"]).stdout).trim();
if (!pwsh) {
  console.error("The live tests need pwsh on PATH. One way: micromamba create -p DIR -c conda-forge powershell");
  process.exit(1);
}

function isFetched({ name, version }: { name: string; version: string }): boolean {
  const manifest = join(folder, "node_modules", name, "package.json");
  return existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version === version;
}

const wanted = Object.values(HOSTS).filter((host) => !isFetched(host)).map(({ name, version }) => `${name}@${version}`);
if (wanted.length) {
  console.log(`Fetching ${wanted.join(", ")} into ${folder}`);
  if (spawnSync("npm", ["install", "--prefix", folder, ...wanted], { env, stdio: "inherit" }).status !== 0) {
    process.exit(1);
  }
}

const isolated = [
  ...process.getuid?.() === 0 ? [] : ["-r"],
  "-n",
  "sh",
  "-c",
  'ip link set lo up && exec env -i "$@"',
  "sh",
];
const variables = [
  `PATH=${dirname(process.execPath)}:/usr/bin:/bin`,
  `CLIS=${join(folder, "node_modules")}`,
  `PWSH=${pwsh}`,
];
const tests = [
  process.execPath,
  ...process.execArgv,
  "tests/tools/run-tests.ts",
  "tests/live",
  ".live.ts",
  ...process.argv.slice(2),
];
const { status, error } = spawnSync("unshare", [...isolated, ...variables, ...tests], { stdio: "inherit" });
if (error) console.error(`The live tests need Linux's unshare: ${error.message}`);
process.exitCode = status ?? 1;
