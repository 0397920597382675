/** The README's examples, and a way to follow them. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, dirname, join } from "node:path";
import { exec, newFolder } from "./process.ts";
import { ROOT } from "./project.ts";

export const README = readFileSync(join(ROOT, "README.md"), "utf8");

export function examples(language: string): string[] {
  return README.split(`\n\`\`\`${language}\n`).slice(1).map((rest) => rest.split("\n```")[0]!);
}

export function scriptAfter(words: string): string {
  return README.split(words)[1]!.split("\n```sh\n")[1]!.split("\n```")[0]!;
}

/** This checkout as GitHub would pack it, with one folder at the top. */
export const ARCHIVE = execFileSync("tar", [
  ...["czf", "-", "-C", dirname(ROOT)],
  ...[".git", "node_modules", "dist", "fixtures"].map((name) => `--exclude=${name}`),
  basename(ROOT),
], { maxBuffer: Infinity });

/** Runs a script with this checkout served as REPO. */
export async function follow(script: string, home: string, cwd = home, shell = ["sh", "-ec"], archive = ARCHIVE) {
  const server = createServer(({ url }, response) =>
    response.end(url!.startsWith("/archive/") ? archive : readFileSync(join(ROOT, url!.replace("/raw/main/", ""))))
  );
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const env = {
    REPO: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    TMPDIR: newFolder(),
    PATH: `${home}/bin:${dirname(process.execPath)}:/usr/bin:/bin`,
  };
  return await exec([...shell, script], { home, cwd, env }).finally(() => server.close());
}
