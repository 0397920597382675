/** The one mask for all text that is stored, logged, replayed or shown in a notice. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { internals } from "../done-claim-gate.ts";
import { gates } from "../run-gates.ts";

const { printable, maskSecrets } = internals.text;
const RANDOM = "q7Zk2LmX9vBn4RtY8cWp";

/** Each holds "hunter" or the random word. */
const SECRETS = [
  "git push https://bob:hunter@github.com/acme/app",
  "https://hunter@github.com/acme/app",
  "deploy --token hunter --prod",
  "deploy --api-key='hunter two'",
  "AWS_SECRET_ACCESS_KEY=hunter npm test",
  '{"password": "hunter"}',
  "curl -u bob:hunter https://a.example",
  "Authorization: Bearer hunter-two",
  "https://a.example/x?token=hunter&q=請求&key=hunter#hunter",
  `https://hooks.slack.com/services/T01/B02/${RANDOM}`,
  `https://a.example/reset/${RANDOM}.`,
  `The key is sk-${RANDOM}.`,
  `eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.${RANDOM}`,
];
const READABLE = [
  "/home/dev/.claude/projects/3fd4bf46-72fd-4a50-b175-f2f1a3054931.jsonl",
  "src/migrations/20240101120000AddUsers2.ts and UserProfile2CardComponent.tsx",
  "commit 7be41c9, or da39a3ee5e6b4b0d3255bfef95601890afd80709",
  "https://github.com/acme/app/commit/da39a3ee5e6b4b0d3255bfef95601890afd80709",
  "https://docs.google.com/document/?authuser=ops@example.com",
  "git@github.com:acme/app.git and ssh://git@github.com/acme/app",
  "deploy --key-file ./id_rsa --token $TOKEN",
  "The key: handleUserAuthenticationError rotates the token daily.",
  "https://a.example/settings/tokens をご覧ください。",
];

for (const text of SECRETS) {
  test(`${text} is masked, keeps its length, and is not changed by a second mask`, () => {
    const masked = maskSecrets(text);
    assert.doesNotMatch(masked, /hunter|q7Zk|RtY8/);
    assert.equal(masked.length, text.length);
    assert.equal(maskSecrets(masked), masked);
  });
}

for (const text of READABLE) test(`${text} stays readable`, () => assert.equal(maskSecrets(text), text));

test("a query keeps its names, and different values stay different", () => {
  const masked = ["alpha", "bravo"].map((value) => maskSecrets(`https://a.example/?project=${value}`));
  assert.notEqual(masked[0], masked[1]);
  assert.match(masked[0]!, /\?project=~\w{4}$/);
});

test("a secret is masked before the text is cut", () => {
  assert.doesNotMatch(printable("git push https://bob:hunter2hunter2@github.com/a/b", 30), /hunter/);
});

test("a mapped place still matches a kept reply whose path was masked", () => {
  const link = `https://dash.cloudflare.com/${RANDOM}/dns`;
  const context = { settings: { GATES_ACCOUNTS: `dash.cloudflare.com/${RANDOM}=ops` }, earlier: [maskSecrets(link)] };
  assert.deepEqual(gates[0]!.judge("All URLs open as **bob**", context).codes, ["wrong-account"]);
  assert.equal(gates[0]!.judge(`${link} (open as **ops**)`, context).codes, undefined);
});
