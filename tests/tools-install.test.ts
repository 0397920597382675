/** .tools/install.ts and json-edit.ts: seeded settings, with comments anywhere, through install, update and uninstall. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { setupOf } from "../.tools/hosts.ts";
import { withOurs, withoutOurs } from "../.tools/install.ts";
import { gate } from "../footer-gate.ts";
import { below, pick, some } from "./support/random.ts";

/** The text after installing that version's copy, or without one after uninstalling. */
function edited(json: string, version?: number): string {
  const setup = setupOf({ gates: [gate], script: `/version-${version}/footer-gate.ts`, isRunner: false }, "qwen");
  return (version ? withOurs : withoutOurs)([{ file: "settings.json", json }], setup)[0]!.json!;
}

const COMMENT = /\/\/ note.*|\/\* note[^]*?\*\//g;
const GAPS = ["", "", " ", "\n", "\n  ", "\r\n\t", ' // note, "a": }\n', "// note\r\n", "/* note, ] */", "/* note\n*/"];

/** JSON with a random gap between every two tokens. */
function spelt(value: unknown): string {
  const gapped = (text: string) => pick(GAPS) + text + pick(GAPS);
  if (typeof value !== "object") return gapped(JSON.stringify(value));
  if (Array.isArray(value)) return gapped(`[${value.map(spelt).join(",") || pick(GAPS)}]`);
  const members = Object.entries(value!).map(([key, member]) => `${spelt(key)}:${spelt(member)}`);
  return gapped(`{${members.join(",") || pick(GAPS)}}`);
}

function objectOfSome(members: Record<string, unknown>) {
  const kept = Object.entries(members).filter(() => below(3));
  return Object.fromEntries(below(2) ? kept : kept.reverse());
}

function randomSettings() {
  const groups = () => some(2, () => ({ hooks: some(2, () => ({ command: "echo a, b // c" })) }));
  const hooks = objectOfSome({ Stop: groups(), PreToolUse: groups(), SessionStart: groups() });
  return objectOfSome({ name: "a, b", hooks, url: "https://a.example/*,*/" });
}

/** With the lists that `install` may have to make, since an empty one and none mean the same. */
function meaningOf(json: string) {
  const settings = JSON.parse(json.replace(COMMENT, ""));
  return { ...settings, hooks: { Stop: [], SessionStart: [], ...settings.hooks } };
}

test("install appends, an update changes only our command, and uninstall gives back each setting and comment", () => {
  for (let round = 0; round < 500; round++) {
    const original = spelt(randomSettings());
    const installed = edited(original, 1);
    assert.deepEqual(meaningOf(installed).hooks.Stop.slice(0, -1), meaningOf(original).hooks.Stop, original);
    const updated = edited(installed, 2).replaceAll("version-2", "version-1");
    assert.equal(updated.replace(/\s/g, ""), installed.replace(/\s/g, ""), original);
    const removed = edited(installed);
    assert.deepEqual(meaningOf(removed), meaningOf(original), original);
    assert.deepEqual(removed.match(COMMENT), original.match(COMMENT), original);
  }
});

test("uninstall finds our entry at any place among theirs", () => {
  for (let round = 0; round < 500; round++) {
    const theirs = some(3, () => ({ command: "echo a, b" }));
    const list = theirs.toSpliced(below(theirs.length + 1), 0, { command: "stop-gates (footer) did not start" });
    const original = spelt({ hooks: { Stop: list }, name: "a, b" });
    assert.deepEqual(
      meaningOf(edited(original)),
      { hooks: { Stop: theirs, SessionStart: [] }, name: "a, b" },
      original,
    );
  }
});

test("a file with a key twice on the way to our entry is refused", () => {
  assert.throws(() => edited('{"hooks":{},"hooks":{}}', 1), /"hooks" twice/);
});
