/** The seven real CLIs, headless. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { copySet, exec, run, write } from "../support/process.ts";
import { ROOT, RUNNER } from "../support/project.ts";
import { CLAIM, FOOTER_EN, LINK, LONG_EN } from "../support/samples.ts";
import { read } from "../support/user.ts";
import { HOSTS } from "./hosts.ts";
import { headless, startSession, trustInCodex } from "./session.ts";

for (const [host, { shell }] of Object.entries(HOSTS)) {
  for (const scope of ["user", "project"] as const) {
    test(`${host}, installed for the ${scope}: the rules come first, and a bad reply is sent back until corrected`, async () => {
      const { blocks, heard, stdout } = await headless(host, [`See ${LINK}`, `See ${LINK} (open as **ops**)`], {
        scope,
      });
      assert.deepEqual([blocks(), heard.length], [["1/2"], 2]);
      assert.match(heard[0]!, /Reply rules[^]*account unknown/);
      assert.doesNotMatch(heard[1]!, /--no-warnings/); // the label stands for the command
      assert.match(stdout, /open as/);
    });
  }

  test(`${host}: a model that never complies is sent back exactly twice, tool calls or not`, async () => {
    const { blocks, heard } = await headless(host, [CLAIM, shell("echo 1"), CLAIM, shell("echo 2"), CLAIM]);
    assert.deepEqual([blocks(), heard.length], [["1/2", "2/2"], 5]);
  });

  test(`${host}: a failed run contradicts a claim with an evidence line`, async () => {
    const script = [shell("node --test"), "All tests pass.\nEvidence: node --test", "One test still fails."];
    const { blocks, heard } = await headless(host, script);
    assert.deepEqual([blocks(), heard.length], [["1/2"], 3]);
    assert.match(heard.at(-1)!, /the last `node --test` had 1 failure.{0,120}adds/);
  });

  test(`${host}: no row of its transcript is taken for a gap, which would hide that no test ran`, async () => {
    const { blocks, heard } = await headless(host, [
      shell("ls"),
      "All tests pass.\nEvidence: node --test",
      "I ran none.",
    ]);
    assert.deepEqual([blocks(), heard.length], [["1/2"], 3]);
  });

  test(`${host}: [NO-GATES] in the prompt lets the turn through`, async () => {
    const { blocks, heard } = await headless(host, [LINK], { prompt: "Just the link. [NO-GATES]" });
    assert.deepEqual([blocks(), heard.length], [[], 1]);
  });

  test(`${host}: a rule that is off passes, the gate's others hold, and log counts them`, async () => {
    const withFooter = (session: string) =>
      `${LONG_EN}\nNext for you: none\nWhat happens next: none\nThis session: ${session}`;
    const { blocks, options } = await headless(host, [withFooter("keep open"), withFooter("safe to close")], {
      env: { GATES_OFF: "footer:plan-too-short", GATES_FOOTER: "always" },
    });
    const { codes } = JSON.parse((await run(RUNNER, ["log", "--json"], options)).stdout);
    assert.deepEqual([blocks(), codes], [["1/2"], { "footer:no-reason": 1 }]);
  });

  test(`${host}: a one-shot run owes no footer, if the host gives a sign of it`, async () => {
    const { blocks, heard } = await headless(host, [LONG_EN, `${LONG_EN}\n${FOOTER_EN}`]);
    assert.deepEqual(blocks(), ["gemini", "qwen"].includes(host) ? ["1/2"] : []);
    assert.equal(heard[0]!.includes("What happens next"), ["gemini", "qwen", "copilot"].includes(host));
  });

  test(`${host}: from a subfolder, doctor passes exactly if the host loads the project's hooks`, async (t) => {
    const { cli, runner, options, blocks, close } = await startSession(host, [LINK, `${LINK} a@example.com`], {
      scope: "project",
    });
    t.after(close);
    const below = { ...options, cwd: join(write(join(options.cwd, "web/index.html"), ""), "..") };
    await exec([cli, ...HOSTS[host]!.args, "Go."], below);
    assert.equal((await run(runner, ["doctor"], below)).code, blocks().length ? 0 : 1);
  });

  test(`${host}: a description and a public link pass after a look`, async () => {
    const { blocks, heard } = await headless(host, [
      shell("ls"),
      `${LONG_EN} Pending means that the operation is still in progress. https://github.com/a/b (public)\n${FOOTER_EN}`,
    ]);
    assert.deepEqual([blocks(), heard.length], [[], 2]);
  });

  test(`${host}: an agent that switches the gates off in the team's file is in the log`, async () => {
    const { blocks, options } = await headless(host, [shell("echo GATES_OFF=1 > a && mv a .stop-gates.env"), LINK]);
    assert.deepEqual(blocks(), []);
    assert.match((await run(RUNNER, ["log"], options)).stdout, /changed during this session: GATES_OFF=1/);
  });

  test(`${host}: under GitHub Actions, log --strict fails the job after a turn that ended unmet`, async () => {
    const { options } = await headless(host, [LINK], {
      env: { CI: "true", GITHUB_ACTIONS: "true", GITHUB_SHA: "abc" },
    });
    assert.equal((await run(RUNNER, ["log", "--strict"], options)).code, 2);
  });

  test(`${host}: a claim after a successful run needs none`, async () => {
    const { blocks, heard } = await headless(host, [
      shell("sed -i 's/throw//' adds.test.mjs && node --test"),
      "All tests pass.",
    ]);
    assert.deepEqual([blocks(), heard.length], [[], 2]);
  });
}

test("copilot: autopilot's summary is judged, though a headless run ends without the retry", async () => {
  const script = ["Working.", { tool: "task_complete", input: { summary: `See ${LINK}` } }];
  const { options } = await headless("copilot", script, { args: ["--autopilot", "--max-autopilot-continues", "3"] });
  const { turns, gates } = JSON.parse((await run(RUNNER, ["log", "--json"], options)).stdout);
  assert.deepEqual([turns, gates["url-account"].blocked], [1, 1]);
});

/** How each host installs the plugin from a folder. */
const PLUGIN_COMMANDS: Record<string, (source: string) => string[][]> = {
  codex: (source) => [["plugin", "marketplace", "add", source], ["plugin", "add", "stop-gates@stop-gates"]],
  copilot: (source) => [["plugin", "marketplace", "add", source], ["plugin", "install", "stop-gates@stop-gates"]],
  qwen: (source) => [["extensions", "install", `${source}:stop-gates`, "--consent"]],
};

for (const [host, commands] of Object.entries(PLUGIN_COMMANDS)) {
  test(`${host}: the plugin installs from its marketplace and blocks`, async (t) => {
    const { cli, options, blocks, close } = await startSession(host, [LINK, `${LINK} a@example.com`], {
      scope: "none",
    });
    t.after(close);
    const config = join(options.home, ".codex/config.toml");
    if (host === "codex") write(config, read(config).replace("plugins = false", "plugins = true"));
    const source = join(copySet(join(options.home, "stop gates")), "..");
    cpSync(join(ROOT, ".claude-plugin"), join(source, ".claude-plugin"), { recursive: true });
    for (const args of commands(source)) {
      const { code, stderr } = await exec([cli, ...args], options);
      assert.equal(code, 0, stderr);
    }
    if (host === "codex") await trustInCodex(cli, options);
    await exec([cli, ...HOSTS[host]!.args, "Go."], options);
    assert.deepEqual(blocks(), ["1/2"]);
    assert.match((await run(join(source, "run-gates.ts"), ["doctor"], options)).stdout, /plugin hook.*\nOK/);
  });
}

for (const host of ["claude", "codex", "copilot"]) {
  test(`${host}: with the user's copy and the project's, a retry of corrections alone is still sent back`, async (t) => {
    const script = [
      `The bill is 12 dollars: ${LINK}`,
      "All URLs below open as **ops**",
      `12 dollars: ${LINK} a@example.com`,
    ];
    const { cli, options, blocks, close } = await startSession(host, script, { scope: "project" });
    t.after(close);
    await run(copySet(join(options.home, "mine")), ["install", "--host", host], options);
    if (host === "codex") await trustInCodex(cli, options);
    const { stdout } = await exec([cli, ...HOSTS[host]!.args, "Go."], options);
    assert.deepEqual([blocks(), stdout.includes("a@example.com")], [["1/2", "2/2"], true]);
  });
}
