/** Reaches a gate's private names, for tests that need more runs than processes would allow. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { newFolder, write } from "./process.ts";
import { FOOTER_GATE } from "./project.ts";

/** Imports a copy of a gate that exports these names too. */
export function internals(...names: string[]) {
  const source = `${readFileSync(FOOTER_GATE, "utf8")}\nexport { ${names.join(", ")} };\n`;
  return import(pathToFileURL(write(join(newFolder(), "opened.mts"), source)).href);
}
