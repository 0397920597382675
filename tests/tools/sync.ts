/** Copies the host block from one gate to the other two: `npm run sync -- footer-gate.ts`. */
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { GATE_FILES, hostBlock, ROOT } from "../support/project.ts";

function git(...args: string[]): string {
  return execFileSync("git", args, { cwd: ROOT, encoding: "utf8" });
}

function read(file: string): string {
  return readFileSync(join(ROOT, file), "utf8");
}

function refuse(message: string): never {
  console.error(message);
  process.exit(1);
}

const source = basename(process.argv[2] ?? "");
if (!GATE_FILES.includes(source)) refuse(`Name the gate whose host block you edited: ${GATE_FILES.join(", ")}`);
const block = hostBlock(read(source));
const targets = GATE_FILES.filter((file) => hostBlock(read(file)) !== block);

// A block may be overwritten if it is committed, or is the one that this script last wrote.
const memo = resolve(ROOT, git("rev-parse", "--git-path", "last-synced-block").trim());
const lastSynced = existsSync(memo) ? readFileSync(memo, "utf8") : undefined;
const isSafe = (file: string) => [hostBlock(git("show", `HEAD:./${file}`)), lastSynced].includes(hostBlock(read(file)));
const edited = targets.filter((file) => !isSafe(file));
if (edited.length) {
  refuse(
    `The host block of ${
      edited.join(" and ")
    } has an uncommitted edit. Move it to ${source} or undo it. Nothing was changed.`,
  );
}

for (const file of targets) {
  writeFileSync(join(ROOT, file), read(file).replace(hostBlock(read(file)), () => block));
  console.log(`Updated ${file}`);
}
writeFileSync(memo, block);
