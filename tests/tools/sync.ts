/** Copies the host block from one gate to the other two: `npm run sync -- footer-gate.ts`. */
import { readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { GATE_FILES, hostBlock, ROOT } from "../support/project.ts";

const source = basename(process.argv[2] ?? "");
if (!GATE_FILES.includes(source)) {
  console.error(`Name the gate whose host block you edited: ${GATE_FILES.join(", ")}`);
  process.exit(1);
}
const block = hostBlock(readFileSync(join(ROOT, source), "utf8"));
for (const file of GATE_FILES) {
  const text = readFileSync(join(ROOT, file), "utf8");
  if (hostBlock(text) === block) continue;
  writeFileSync(join(ROOT, file), text.replace(hostBlock(text), () => block));
  console.log(`Updated ${file}`);
}
