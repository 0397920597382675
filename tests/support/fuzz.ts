/** `fuzz.ts N` judges N awkward texts with every gate. It prints each first, so that the last line names a hang. */
import { writeSync } from "node:fs";
import { gates } from "../../run-gates.ts";
import { UNITS } from "./floods.ts";
import { below, pick, some } from "./random.ts";
import { FOOTER_EN, LINK, LONG_EN } from "./samples.ts";

const LEADS = [
  "Tests ",
  "All ",
  "I read ",
  "Fixed ",
  "Build, ",
  "I'll ",
  "Evidence: ",
  LINK,
  "テストは",
  "全部",
  "根拠: ",
  "",
];
const COMMANDS = ["", "npm ", "npx jest ", "git ", "cat ", "sudo ", "sed -i ", "FAIL ", "Tests: "];
const FILLERS = [
  ..."/,&+:;-—・、とも=\\\t",
  " and ",
  " the ",
  " now ",
  ", ",
  " / ",
  "も、",
  "X=1 ",
  "$(",
  "<<",
  ...UNITS,
];
const TAILS = ["", " pass.", " are done", "!", "しました。", "?", " failed"];

/** The same text as the reply, as each footer line, as a command and as a command's output. */
function judgeEverywhere(lead: string, run: string): void {
  const text = lead + run;
  const footers = ["you: ", "next: ", "session: "].map((label) => FOOTER_EN.replace(label, () => label + text));
  const record = [
    { kind: "shell", text: pick(COMMANDS) + run, status: "ok" },
    { kind: "shell", text: "npm test | tail", output: pick(COMMANDS) + run, status: "ok" },
    { kind: "prompt", text },
  ] as const;
  for (const gate of gates) {
    gate.judge(text, { earlier: [LINK] });
    gate.judge(`Fixed, and pushed. Tests pass. ${LONG_EN}\n${text}\n${pick(footers)}`, { record, jobs: [] });
  }
}

for (let index = 0; index < Number(process.argv[2]); index++) {
  const isKnownHang = index === 0;
  const lead = isKnownHang ? "Tests " : pick(LEADS);
  const unit = isKnownHang ? "/" : pick(FILLERS) + some(1, () => pick(FILLERS)).join("");
  const times = 40 + below(60);
  const tail = isKnownHang ? "" : pick(TAILS);
  writeSync(1, `${JSON.stringify({ lead, unit, times, tail })}\n`);
  judgeEverywhere(lead, unit.repeat(times) + tail);
}
