/** The cases in fixtures/: replies alone, replies with a record or host facts, and what real test runners print. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gates } from "../run-gates.ts";
import { CASE_FILES, casesIn } from "./support/cases.ts";
import { newFolder, write } from "./support/process.ts";
import { CLAIM_GATE, ROOT } from "./support/project.ts";
import { CLAIMS, linesIn, NOT_CLAIMS } from "./support/wordings.ts";

const CASES = CASE_FILES.flatMap(casesIn);

const SCORED = CASES.filter(({ expect }) => expect !== "either");

for (const { id, gate, text, expect, missing, codes = [], tells, context } of SCORED) {
  test(`${id} should ${expect}`, () => {
    const judges = gates.filter(({ name }) => gate === "all" || gate === name);
    const verdicts = judges.map(({ name, judge }) => ({ name, ...judge(text, context) }));
    const fired = verdicts.flatMap(({ name, codes = [] }) =>
      codes.map((code) => gate === "all" ? `${name}:${code}` : code)
    );
    const found = verdicts.flatMap((verdict) => verdict.missing);
    const notice = verdicts.flatMap((verdict) => verdict.notice ?? []).join();
    assert.notEqual(judges.length, 0);
    assert.deepEqual({ verdict: found.length ? "block" : "pass", codes: fired }, { verdict: expect, codes });
    if (tells === false) assert.equal(notice, "");
    for (const word of tells || []) assert.ok(notice.includes(word), `${word} in "${notice}"`);
    if (missing) assert.deepEqual(found, missing);
  });
}

test("each row of RUNNERS has captured output of a good run and of a bad one", () => {
  const table = /^const RUNNERS[^]*?^\};/m.exec(readFileSync(CLAIM_GATE, "utf8"))![0];
  const names = table.match(/(?<=^ {2}"?)[\w:]+(?="?: \{)/gm)!;
  const verdictsOf = (name: string) =>
    new Set(CASES.filter(({ tool }) => tool?.split(" ")[0] === name).map(({ expect }) => expect));
  assert.ok(names.length > 10);
  assert.deepEqual(names.filter((name) => verdictsOf(name).size < 2), []);
});

for (const { name, judge } of gates) {
  test(`${name}: the cues change no verdict`, async () => {
    const source = readFileSync(join(ROOT, `${name}-gate.ts`), "utf8");
    const uncued = source.replace(/\b(?:cue|PENDING_CUE)\.test\b|text\.includes(?=\(cue\))/g, "((_: unknown) => true)");
    assert.notEqual(uncued, source);
    const eager = await import(pathToFileURL(write(join(newFolder(), "uncued.mts"), uncued)).href);
    const wordings = Object.values({ ...CLAIMS, ...NOT_CLAIMS }).flatMap(linesIn).map((text) => ({
      text,
      context: {},
    }));
    for (const { text, context } of [...CASES, ...wordings]) {
      assert.deepEqual(eager.judge(text, context).missing, judge(text, context).missing, text);
    }
  });
}
