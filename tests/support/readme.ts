/** The README's examples, and a way to follow them. */
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";
import { exec } from "./process.ts";
import { ROOT } from "./project.ts";

export const README = readFileSync(join(ROOT, "README.md"), "utf8");

export function examples(language: string): string[] {
  return README.split(`\n\`\`\`${language}\n`).slice(1).map((rest) => rest.split("\n```")[0]!);
}

export function scriptAfter(words: string): string {
  return README.split(words)[1]!.split("\n```sh\n")[1]!.split("\n```")[0]!;
}

/** Runs a script with this checkout served as REPO. */
export async function follow(script: string, home: string, cwd = home, shell = ["sh", "-ec"]) {
  const server = createServer(({ url }, response) =>
    response.end(readFileSync(join(ROOT, url!.replace("/raw/main/", ""))))
  );
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const env = {
    REPO: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    PATH: `${home}/bin:${dirname(process.execPath)}:/usr/bin:/bin`,
  };
  return await exec([...shell, script], { home, cwd, env }).finally(() => server.close());
}
