/** `replay` as a command, and the maintainers' `--against`. */
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { copySet, exec, newFolder, run, write } from "../support/process.ts";
import { ROOT, RUNNER } from "../support/project.ts";
import { LINK } from "../support/samples.ts";
import { feedback, prompt, reply, toolCall, transcript } from "../support/transcript.ts";

const REPLAY = "tests/tools/replay.ts";

/** Three finished turns: a true claim, a link that is escaped on its retry, and a stale claim. */
function sessions(): string {
  const folder = newFolder();
  transcript([
    ...[
      prompt("a", "p1"),
      reply("Done? Let me see."),
      ...toolCall({ name: "Bash", command: "npm test" }),
      reply("Tests pass."),
    ],
    ...[prompt("b", "p2"), reply(LINK), feedback("again"), reply(`${LINK} [URL-ACCOUNT-OK]`)],
    ...[prompt("c", "p3"), ...toolCall({ name: "Edit", file: "/app/a.ts" }), reply("Tests still pass.")],
    ...[prompt("d", "p4"), reply("Done, nearly"), ...toolCall({ name: "Read" })],
  ], join(folder, "project"));
  write(join(folder, "notes.txt"), LINK);
  return folder;
}

test("replay counts each gate's turns, judged with the record as it then stood, and writes nothing", async () => {
  const [home, folder] = [newFolder(), sessions()];
  const { turns, gates } = JSON.parse(
    (await run(RUNNER, ["replay", folder, "--json"], { home, env: { NODE_COMPILE_CACHE: undefined } })).stdout,
  );
  const counts = Object.values<Record<string, number>>(gates).map((
    { judged, blocked, escaped },
  ) => [judged, blocked, escaped]);
  assert.deepEqual([turns, counts], [3, [[3, 1, 1], [3, 0, 0], [3, 1, 0]]]);
  assert.match(
    (await run(join(ROOT, REPLAY), [folder], { home })).stdout,
    /transcript\.jsonl \(p3\)[^]*Tests still pass/,
  );
  assert.deepEqual(readdirSync(home), []);
});

test("--against exits 0 on an unchanged tree, and 1 with the turns after a rule is changed", async () => {
  const [cwd, folder] = [newFolder(), sessions()];
  copySet(cwd);
  for (const part of ["tests/tools", "tests/support"]) cpSync(join(ROOT, part), join(cwd, part), { recursive: true });
  await exec(["sh", "-c", "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"], {
    cwd,
  });
  const against = (revision: string) => run(join(cwd, REPLAY), [folder, "--against", revision], { cwd });
  assert.equal((await against("HEAD")).code, 0);

  const gate = join(cwd, "url-account-gate.ts");
  write(gate, readFileSync(gate, "utf8").replace(/console\.(?=cloud|\*)/g, "other."));
  const { code, stdout } = await against("HEAD");
  assert.equal(code, 1);
  assert.match(stdout, /Newly blocked: 0\n\nNewly passed: 1\n.*\(p2\)/);
  assert.match((await against("nowhere")).stderr, /nowhere/);
});
