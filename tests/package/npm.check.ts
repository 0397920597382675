/** `npm run test:package`: the npm package, from `npm pack` and from a git URL, on Node 20. It needs the registry. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { exec, newFolder, write } from "../support/process.ts";
import { ROOT } from "../support/project.ts";
import { README } from "../support/readme.ts";

const sh = (cwd: string, line: string) =>
  execFileSync("sh", ["-c", line], { cwd, encoding: "utf8", stdio: "pipe" }).trim();

const source = newFolder();
cpSync(ROOT, source, { recursive: true, filter: (file) => !/[\\/](\.git|node_modules|dist)$/.test(file) });
sh(source, "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t");
const node20 = sh(newFolder(), "npx -y node@20 -p process.execPath");

const USE = `import { judge, type Verdict } from "stop-gates/url-account-gate";
import { gates } from "stop-gates";
const verdict: Verdict = judge("https://github.com/a");
// @ts-expect-error: the types are real
verdict.nothing;
console.log(verdict.missing[0], gates.length);`;

const WAYS = {
  "npm pack": () => (sh(source, "npm pack"), join(source, readdirSync(source).find((name) => name.endsWith(".tgz"))!)),
  "a git URL": () => `--allow-git=root git+file://${source}`,
};

for (const [way, spec] of Object.entries(WAYS)) {
  test(`from ${way}, the bin installs and the typed exports work`, async () => {
    const cwd = newFolder();
    write(join(cwd, "package.json"), { type: "module" });
    write(join(cwd, "use.ts"), USE);
    sh(cwd, `npm install ${spec()} && npx -y -p typescript@7 tsc --module nodenext --strict use.ts`);

    const options = { cwd, env: { PATH: `${dirname(node20)}:/usr/bin:/bin` } };
    assert.match((await exec(["node", "--version"], options)).stdout, /^v20\./);
    assert.equal((await exec(["node", "use.js"], options)).stdout, "https://github.com/a 3\n");
    assert.match((await exec(["node_modules/.bin/stop-gates", "install", "--project"], options)).stdout, /^OK/m);
    assert.match((await exec(["node_modules/.bin/stop-gates", "profiles"], options)).stderr, /GATES_CHROME_DIR/);
  });
}

test("on npm 12, the README's .npmrc lets a teammate's npm ci work", () => {
  const cwd = join(write(join(newFolder(), "package.json"), {}), "..");
  const allow = /`(echo allow-git.*?)`/.exec(README)![1];
  const npm = "npx -y npm@12";
  sh(
    cwd,
    `${allow} && ${npm} install --package-lock --save-dev git+file://${source} && rm -r node_modules && ${npm} ci`,
  );
  assert.match(sh(cwd, "node_modules/.bin/stop-gates --version"), /^\d+\.\d+\.\d+$/);
});
