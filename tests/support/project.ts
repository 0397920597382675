/** Where the project's files are. */
import { join } from "node:path";

export const ROOT = join(import.meta.dirname!, "..", "..");
export const GATE_FILES = ["url-account-gate.ts", "footer-gate.ts", "done-claim-gate.ts"];
export const [URL_GATE, FOOTER_GATE, CLAIM_GATE] = GATE_FILES.map((file) => join(ROOT, file)) as [
  string,
  string,
  string,
];
export const RUNNER = join(ROOT, "run-gates.ts");

export function hostBlock(source: string): string {
  const block = /^\/\/ #region host block[^]*^\/\/ #endregion host block$/m.exec(source);
  if (!block) throw new Error("the host block's markers are missing");
  return block[0];
}
