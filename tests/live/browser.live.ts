/** `whose` and `open` against a running Chromium and a loopback site. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { newFolder, run, write } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";
import { requireIsolation, waitFor } from "./session.ts";

/** A page opened with ?join signs its profile in. /page bounces every other profile to /login. */
async function startSite() {
  const visits: string[] = [];
  const server = createServer((request, response) => {
    const isMember = request.headers.cookie === "member=1";
    visits.push(`${request.url} ${isMember ? "member" : "stranger"}`);
    if (request.url!.startsWith("/page") && !isMember) return response.writeHead(302, { location: "/login" }).end();
    const cookie = request.url!.endsWith("?join") ? { "set-cookie": "member=1; Max-Age=3600" } : {};
    response.writeHead(200, { "content-type": "text/html", ...cookie }).end("<p>Hello");
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, visits, server };
}

test("whose ranks the profile that got in above one that was bounced more often, and open uses it", async (t) => {
  requireIsolation();
  const [home, data, { url, visits, server }] = [newFolder(), newFolder(), await startSite()];
  const flags =
    "--ozone-platform=headless --disable-gpu --no-first-run --disable-background-networking --password-store=basic";
  const sandbox = process.getuid?.() === 0 ? "--no-sandbox" : "";
  const chromium = write(join(home, "chromium"), `#!/bin/sh\nexec chromium ${flags} ${sandbox} "$@"\n`);
  chmodSync(chromium, 0o755);
  const visit = async (profile: string, path: string) => {
    const args = [`--user-data-dir=${data}`, `--profile-directory=${profile}`, url + path];
    const child = spawn(chromium, args, { env: { HOME: home, PATH: process.env.PATH }, stdio: "ignore" });
    await waitFor(path, () => visits.some((line) => line.startsWith(`${path} `)));
    return child;
  };
  const browser = await visit("Work", "/login?join");
  t.after(async () => (browser.kill(), await once(browser, "exit"), server.close().closeAllConnections()));
  await visit("Work", "/page");
  for (const attempt of [1, 2, 3]) await visit("Home", `/page?${attempt}`);

  const options = { home, env: { GATES_CHROME: chromium, GATES_CHROME_DIR: data } };
  const state = join(data, "Local State");
  const ranking = async () => {
    const rows = JSON.parse((await run(RUNNER, ["whose", `${url}/page`, "--json"], options)).stdout || "[]");
    return rows.map((row: { directory: string; visits: number }) => `${row.directory} ${row.visits}`).join();
  };
  const isBounceWritten = () =>
    existsSync(join(data, "Home/History")) && readFileSync(join(data, "Home/History")).includes("/page?3");
  await waitFor(
    "the history on disk",
    async () => isBounceWritten() && /Work 1/.test(await ranking()) && /Home/.test(await ranking()),
    60,
  );
  assert.equal(await ranking(), "Work 1,Home 0");

  // No profile can really sign in offline, so the address is planted while the browser runs.
  const planted = JSON.parse(readFileSync(state, "utf8"));
  planted.profile.info_cache.Work.user_name = "work@example.com";
  write(state, planted);
  const opened = await run(RUNNER, ["open", "--account", "work@example.com", `${url}/page?opened`], options);
  assert.equal(opened.code, 0, opened.stderr);
  await waitFor("the opened page", () => visits.some((line) => line.startsWith("/page?opened")));
  assert.ok(visits.includes("/page?opened member"), visits.join());
});
