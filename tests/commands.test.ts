/** check, --help and --version. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { test } from "node:test";
import { newFolder, run, write } from "./support/process.ts";
import { FOOTER_GATE, RUNNER, URL_GATE } from "./support/project.ts";
import { FOOTER_EN, LINK, LONG_EN } from "./support/samples.ts";

const saved = (content: string | Uint8Array) => write(join(newFolder(), "reply.md"), content);

test("check exits 2 with the reason on a block, and 0 in silence on a pass", async () => {
  const blocked = await run(RUNNER, ["check"], { input: LINK });
  assert.deepEqual([blocked.code, blocked.stdout.includes(LINK)], [2, true]);
  const passed = await run(RUNNER, ["check", saved(`\ufeff${LONG_EN}\r\n${FOOTER_EN.replaceAll("\n", "\r\n")}\r\n`)]);
  assert.deepEqual([passed.code, passed.stdout], [0, ""]);
});

test("check --json gives each gate's verdict", async () => {
  const { blocked, verdicts } = JSON.parse((await run(RUNNER, ["check", "--json"], { input: LINK })).stdout);
  const missing = verdicts.map(({ gate, missing }: { gate: string; missing: string[] }) => [gate, ...missing]);
  assert.deepEqual([blocked, missing], [true, [["url-account", LINK], ["footer"], ["done-claim"]]]);
});

const ERRORS: [string[], Record<string, string>, RegExp][] = [
  [["check", "nowhere.md"], {}, /nowhere\.md/],
  [["check", saved(Buffer.from(`\ufeff${LINK}`, "utf16le"))], {}, /utf-8|not valid/i],
  [["check", "a.md", "b.md"], {}, /"b\.md"/],
  [["check"], { GATES_FOOTER_MIN_CHARS: "-1" }, /GATES_FOOTER_MIN_CHARS/],
  [["rules"], { GATES_ACCOUNTS: "=" }, /GATES_ACCOUNTS/],
  [["instal"], {}, /"instal"/],
  [["whose", LINK], {}, /"whose"/],
  [["--exit2"], {}, /--exit2/],
  [["install", "--host", "cursor"], {}, /claude, codex.*"cursor"/],
];

test("errors exit 1 and name the cause", async () => {
  for (const [args, env, cause] of ERRORS) {
    const { code, stderr } = await run(RUNNER, args, { env });
    assert.equal(code, 1, args.join(" "));
    assert.match(stderr, cause);
  }
});

test("--help lists the commands that the file has, and --version its version", async () => {
  assert.doesNotMatch((await run(RUNNER, ["--help"])).stdout, /whose/);
  assert.match((await run(URL_GATE, ["whose", "--help"])).stdout, /doctor[^]*whose URL/);
  assert.match((await run(FOOTER_GATE, ["--version"])).stdout, /^\d+\.\d+\.\d+\n$/);
});
