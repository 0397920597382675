/** .stop-gates.env: the settings that a team commits. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { judge } from "../url-account-gate.ts";
import { newFolder, type Options, payload, run, stop, write } from "./support/process.ts";
import { RUNNER } from "./support/project.ts";
import { LINK } from "./support/samples.ts";
import { prompt, toolCall, transcript } from "./support/transcript.ts";

/** A project with that team file, in which the agent works two folders down. */
function newProject(content: string | Uint8Array) {
  const root = newFolder();
  const file = write(join(root, ".stop-gates.env"), content);
  const cwd = join(write(join(root, "src/app/index.ts"), ""), "..");
  const stopOn = (reply: string, more = {}, options: Options = {}) =>
    stop(RUNNER, payload(reply, { cwd, ...more }), options);
  return { root, file, cwd, stopOn };
}

test("the nearest file at or above the payload's folder applies, and the environment wins", async () => {
  const { root, stopOn } = newProject("GATES_MAX_BLOCKS=5\nGATES_LANG=ja");
  assert.match((await stopOn(LINK, {}, { env: { GATES_MAX_BLOCKS: "3" } })).reason, /差し戻し 1\/3$/);
  write(join(root, "src/.stop-gates.env"), "GATES_MAX_BLOCKS=4");
  assert.match((await stopOn(LINK)).reason, /Block 1\/4$/);
});

test("a file as Notepad saves it works, with comments, quotes and full-width signs", async () => {
  const text =
    '\ufeffGATES_MAX_BLOCKS＝３\r\n# ours\r\n\r\nexport GATES_ACCOUNTS="console.cloud.google.com=a|b" # two\r\n';
  const { reason, notice } = await newProject(text).stopOn(LINK);
  assert.match(reason, /must be a or b[^]*1\/3$/);
  assert.equal(notice, "");
});

test("a program, a folder, an unknown name and a stray line are told and ignored", async () => {
  const elsewhere = join(newFolder(), "state");
  const lines = [`GATES_STATE_DIR=${elsewhere}`, "GATES_CHROME=./x", "NODE_OPTIONS=-r x", "oops", "GATES_MAX_BLOCKS=3"];
  const { reason, notice } = await newProject(lines.join("\n")).stopOn(LINK);
  assert.deepEqual([reason.slice(-3), existsSync(elsewhere)], ["1/3", false]);
  for (const name of ["GATES_STATE_DIR", "GATES_CHROME", "NODE_OPTIONS", '"oops"']) {
    assert.ok(notice.includes(`${name} is ignored`), name);
  }
});

test("a file in UTF-16, or a malformed value, fails open and names the cause", async () => {
  const utf16 = await newProject(Buffer.from("\ufeffGATES_OFF=footer", "utf16le")).stopOn(LINK);
  assert.match(utf16.notice, /nothing was checked.*\.stop-gates\.env is not valid UTF-8/);
  assert.match((await newProject("GATES_MAX_BLOCKS=two").stopOn(LINK)).notice, /GATES_MAX_BLOCKS.*"two"/);
});

test("every command reads it, rules and doctor name it, and judge does not", async () => {
  const { file, cwd } = newProject("GATES_ACCOUNTS=console.cloud.google.com=public");
  assert.equal((await run(RUNNER, ["check"], { cwd, input: LINK })).code, 0);
  for (const command of ["rules", "install"]) {
    assert.ok((await run(RUNNER, [command], { cwd })).stdout.includes(`Settings: ${file}`), command);
  }
  assert.deepEqual(judge(LINK, { cwd }).missing, [LINK]);
});

test("the person is told when the agent edited it in this turn, even to switch the gates off", async () => {
  const { file, stopOn } = newProject("GATES_OFF=1");
  const noticeAfter = async (...rows: unknown[]) => (await stopOn(LINK, { transcript_path: transcript(rows) })).notice;
  const edit = toolCall({ name: "Write", file });
  const shell = (command: string) => toolCall({ name: "Bash", command });
  assert.match(await noticeAfter(prompt("Go.", "p1"), ...edit), /the agent edited/);
  assert.match(
    await noticeAfter(prompt("Go.", "p1"), ...shell("echo GATES_OFF=1 >> .stop-gates.env")),
    /the agent edited/,
  );
  assert.equal(
    await noticeAfter(prompt("Go.", "p0"), ...edit, prompt("More.", "p1"), ...shell("cat .stop-gates.env")),
    "",
  );
});
