/** The README's examples. The plugin and npm lines are tried by test:live and test:package. */
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, join } from "node:path";
import { test } from "node:test";
import { gates } from "../run-gates.ts";
import { copySet, exec, IS_DENO, newFolder, payload, run, stop, write } from "./support/process.ts";
import { GATE_FILES, ROOT, RUNNER, URL_GATE } from "./support/project.ts";
import { LINK, LONG_EN } from "./support/samples.ts";

const README = readFileSync(join(ROOT, "README.md"), "utf8");
const NODE = IS_DENO ? "deno run -A" : "node --experimental-strip-types --no-warnings"; // as the README says

function examples(language: string): string[] {
  return README.split(`\n\`\`\`${language}\n`).slice(1).map((rest) => rest.split("\n```")[0]!);
}

test("the first example is blocked as shown, and the other replies pass", async () => {
  const [bad, reason, ...good] = examples("text");
  assert.equal((await run(RUNNER, ["check"], { input: bad })).stdout.trim(), reason);
  const replies = [good[0]!, `${LONG_EN}\n${good[1]}`, `${LONG_EN}\n${good[2]}`];
  assert.deepEqual(replies.flatMap((reply) => gates.flatMap((gate) => gate.judge(reply).missing)), []);
});

test("each curl line, followed by install, ends with proof", async () => {
  const server = createServer(({ url }, response) => response.end(readFileSync(join(ROOT, basename(url!)))));
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const env = { REPO: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
  const scripts = examples("sh").filter((script) => script.startsWith("curl"));
  const running = scripts.map((script) => exec(["sh", "-ec", script.replace(/^node/m, NODE)], { env }));
  const proofs = (await Promise.all(running).finally(() => server.close())).map(({ stdout }) =>
    /^OK.*\((.*)\)/m.exec(stdout)?.[1]
  );
  assert.deepEqual(proofs, ["url-account, footer, done-claim", "footer", "url-account, footer, done-claim"]);
});

test("the settings wired by hand satisfy doctor", async () => {
  const home = newFolder();
  write(join(home, ".claude/settings.json"), examples("json")[0]!.replace("node", NODE));
  assert.match((await run(copySet(join(home, ".claude/hooks/stop-gates")), ["doctor"], { home })).stdout, /^OK/);
});

test("a lone gate runs with the least Deno permissions shown", { skip: !IS_DENO }, async () => {
  const command = /`(deno run --no-config .*) FILE`/.exec(README)![1];
  const { stdout } = await exec(["sh", "-c", `${command} "$0"`, URL_GATE], { input: payload(LINK) });
  assert.equal(JSON.parse(stdout).decision, "block");
});

test("the two account maps do what is said of them", () => {
  const [solo, team] = README.match(/(?<=GATES_ACCOUNTS=")[^"]*/g)!;
  const missing = (text: string, GATES_ACCOUNTS?: string) =>
    gates[0]!.judge(text, { settings: { GATES_ACCOUNTS } }).missing;
  assert.deepEqual(missing("https://github.com/a/b https://github.com/settings/keys", solo), [
    "https://github.com/settings/keys",
  ]);
  assert.deepEqual(missing(`https://github.com/acme/app ${LINK} (open as **acme-dev**)`, team), [LINK]);
});

test("the vendoring example blocks, and the added gate runs after one import and one entry", async () => {
  const [folder, [vendoring, added]] = [newFolder(), examples("ts")];
  const runner = copySet(folder);
  assert.equal((await stop(write(join(folder, "mine.ts"), vendoring!), "")).decision, "block");
  write(join(folder, "todo-gate.ts"), added!);
  write(
    runner,
    readFileSync(runner, "utf8").replace(
      /export const gates.*/,
      'const todo = await import("./todo-gate.ts");\n$&todo.gate,',
    ),
  );
  assert.match((await stop(runner, payload("TODO"))).reason, /^\[TODO\][^]*1\/2$/);
});

test("the README names every setting, and the plugin runs a file that is there", () => {
  const source = GATE_FILES.map((file) => readFileSync(join(ROOT, file), "utf8")).join();
  assert.deepEqual(source.match(/GATES_[A-Z_]+/g)!.filter((name) => !README.includes(`\`${name}\``)), []);
  const { hooks } = JSON.parse(readFileSync(join(ROOT, ".claude-plugin/plugin.json"), "utf8"));
  assert.ok(existsSync(join(ROOT, /_ROOT\}([^"]*)/.exec(hooks.Stop[0].hooks[0].command)![1]!)));
});
