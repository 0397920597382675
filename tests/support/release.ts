/** Earlier states of the project, from git. */
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./project.ts";

/** Writes the gates, the runner and package.json of a revision into a folder. */
export function copyRevision(revision: string, folder: string): void {
  const git = (...args: string[]) => execFileSync("git", args, { cwd: ROOT, encoding: "utf8", stdio: "pipe" });
  for (const file of git("ls-tree", "--name-only", "--end-of-options", revision).split("\n")) {
    if (/\.m?ts$|^package\.json$/.test(file)) writeFileSync(join(folder, file), git("show", `${revision}:./${file}`));
  }
}
