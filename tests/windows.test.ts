/** done-claim reads PowerShell as it reads sh. fixtures/windows.jsonl has whole turns. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { judge, recordOf, type Step } from "../done-claim-gate.ts";
import { casesIn } from "./support/cases.ts";
import { edit, sh } from "./support/steps.ts";
import { transcript } from "./support/transcript.ts";
import { codeFor } from "./support/verdicts.ts";

const ps = (...args: Parameters<typeof sh>): Step => ({ ...sh(...args), tool: "PowerShell" });
const EDIT = edit("C:\\app\\src\\a.ts", 80);

const IDLE = [
  "Get-Content -LiteralPath 'src\\a.ts' -Encoding UTF8 | Select-Object -First 40",
  "$lines = Get-Content src\\a.ts; $lines[10..20]",
  "gci -Recurse | Where-Object { $_.Length -gt 0 } | Sort-Object Name | Format-Table",
  "Select-String -Path src\\*.ts -Pattern 'total' 2>$null",
  "Push-Location C:\\app; git.exe status --short; Pop-Location",
  "if (Test-Path dist) { Remove-Item -Recurse dist } else { Write-Host 'none' }",
  "$env:CI = 'true'; Start-Sleep 2; New-Item -ItemType Directory out | Out-Null",
  "git add . `\r\n  --all",
];
const RUNS = [
  "$out = npm.cmd test",
  "Get-ChildItem *.js | ForEach-Object { node $_.Name }",
  '& "C:\\Program Files\\nodejs\\node.exe" a.js',
  "Invoke-WebRequest http://localhost:3000",
  "[Tool]::Run('a')",
  "Invoke-Pester",
];

for (const [commands, expected] of [[IDLE, "not-run"], [RUNS, "pass"]] as const) {
  for (const command of commands) {
    test(`${command} is ${expected === "pass" ? "a run" : "idle"}`, () => {
      assert.equal(codeFor("Fixed.", [EDIT, ps(command)]), expected);
    });
  }
}

test("a host with one shell tool is known to run PowerShell by its folder or by the command", () => {
  const inFolder = { ...sh('cd "web\\"; npm test', "1 failed in 1s", "failed"), cwd: "C:\\app" };
  assert.equal(codeFor("Tests pass.", [inFolder]), "failed");
  assert.equal(codeFor("Fixed.", [EDIT, sh("Get-Content a.ts")]), "not-run");
});

test("Git Bash and the edit tool name one folder alike", () => {
  const red = sh("cd /c/app && npm test", "1 failed in 1s", "failed");
  assert.equal(codeFor("Fixed.", [EDIT, red], { cwd: "C:\\app" }), "failed");
  assert.equal(codeFor("Fixed.", [EDIT, { ...red, text: "cd /c/other && npm test" }], { cwd: "C:\\app" }), "pass");
});

test("codex: a command that is wrapped in PowerShell is read", () => {
  for (const program of ["C:\\Program Files\\PowerShell\\7\\pwsh.exe", "powershell.exe"]) {
    const command = [program, "-NoProfile", "-Command", "npm test"];
    const item = { type: "CommandExecution", id: "1", command, status: "failed", exit_code: 1, aggregated_output: "" };
    const file = transcript([{ payload: { type: "user_message", message: "Go." } }, { payload: { item } }]);
    assert.match(judge("Tests pass.", { record: recordOf(file) }).reason!, /the last `npm test` failed/);
  }
});

test("that wrapper changes no verdict on the cases that have a record", () => {
  const wrapped = (step: Step) =>
    step.kind === "shell" ? { ...step, text: `pwsh -NoProfile -Command ${step.text}` } : step;
  const cases = ["records", "reported", "runners", "facts"].flatMap(casesIn).filter(({ context }) => context.record);
  const changed = cases.filter(({ text, context }) =>
    !context.jobs?.length &&
    `${judge(text, context).codes}` !==
      `${judge(text, { ...context, record: [...context.record!].map(wrapped) }).codes}`
  );
  assert.deepEqual(changed.map(({ id }) => id), []);
});
