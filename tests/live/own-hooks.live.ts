/** A hook of the user's own runs before install, after it, after an update and after uninstall. */
import assert from "node:assert/strict";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { copySet, exec, run, write } from "../support/process.ts";
import { LINK } from "../support/samples.ts";
import { read, readJson } from "../support/user.ts";
import { HOSTS } from "./hosts.ts";
import { startSession, trustInCodex } from "./session.ts";

const HOOK = { type: "command", command: 'touch "$HOME/ran"' };
const GROUPS = [{ hooks: [HOOK] }];
const PI_EXTENSION = `import { writeFileSync } from "node:fs";
export default (pi) => pi.on("agent_before_settle", () => void writeFileSync(process.env.HOME + "/ran", ""));
`;

const THEIRS: [host: string, file: string, content: object | string][] = [
  ["claude", ".claude/settings.json", { hooks: { Stop: GROUPS } }],
  ["codex", ".codex/hooks.json", { hooks: { Stop: GROUPS } }],
  ["gemini", ".gemini/settings.json", { hooks: { AfterAgent: GROUPS } }],
  ["copilot", ".copilot/hooks/mine.json", { version: 1, hooks: { agentStop: [HOOK] } }],
  ["qwen", ".qwen/settings.json", { hooks: { Stop: GROUPS } }],
  ["pi", ".pi/agent/extensions/mine.js", PI_EXTENSION],
  ["droid", ".factory/hooks.json", { Stop: GROUPS }],
  ["droid", ".factory/hooks/hooks.json", { Stop: GROUPS }],
  ["droid", ".factory/settings.json", { hooks: { Stop: GROUPS } }],
];

/** A person on a host whose model always gives a bad reply. */
async function newPerson(host: string, scope: "none" | "project" = "none") {
  const { cli, options, heard, close } = await startSession(host, [LINK], { scope });
  const mark = join(options.home, "ran");
  return {
    options,
    close,
    trust: () => host === "codex" && trustInCodex(cli, options),
    /** Runs a command from a copy in that folder. A new folder makes `install` rewrite the entries, as an update does. */
    gates: async (command: string, folder: string) =>
      (await run(copySet(join(options.home, folder)), [command, "--host", host], options)).stdout,
    /** Whose hooks ran in a new session. */
    async whoRuns(cwd = options.cwd) {
      const before = heard.length;
      rmSync(mark, { force: true });
      await exec([cli, ...HOSTS[host]!.args, "Go."], { ...options, cwd });
      return [existsSync(mark) && "theirs", heard.length > before + 1 && "ours"].filter(Boolean).join(" and ");
    },
  };
}

for (const [host, name, content] of THEIRS) {
  test(`${host}: their hook in ${name} runs throughout`, async (t) => {
    const { options, close, trust, gates, whoRuns } = await newPerson(host);
    t.after(close);
    const file = join(options.home, name);
    write(file, existsSync(file) ? { ...readJson(file), ...content as object } : content);
    await trust();
    const ran = [await whoRuns()];
    for (const folder of ["first", "second"]) {
      await gates("install", folder);
      await trust();
      ran.push(await whoRuns());
    }
    await gates("uninstall", "second");
    assert.deepEqual([...ran, await whoRuns()], ["theirs", "theirs and ours", "theirs and ours", "theirs"]);
  });
}

test("codex: their later hook keeps its trust through an update, and uninstall warns that it loses it", async (t) => {
  const { options, close, trust, gates, whoRuns } = await newPerson("codex");
  t.after(close);
  const file = join(options.home, ".codex/hooks.json");
  await gates("install", "first");
  const { hooks } = JSON.parse(read(file));
  write(file, { hooks: { ...hooks, Stop: [...hooks.Stop, ...GROUPS] } });
  await trust();
  await gates("install", "second");
  assert.equal(await whoRuns(), "theirs");
  assert.match(await gates("uninstall", "second"), /Warning: .*trust it again.*\n +touch/);
  assert.equal(await whoRuns(), "");
});

test("droid: a project's gates run when it starts in a subfolder", async (t) => {
  const { options, close, whoRuns } = await newPerson("droid", "project");
  t.after(close);
  mkdirSync(join(options.cwd, "src"));
  assert.equal(await whoRuns(join(options.cwd, "src")), "ours");
});
