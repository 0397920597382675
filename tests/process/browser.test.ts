/** open, whose and profiles, on a made-up user-data folder and a stand-in browser. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { browsersOn } from "../../.tools/profiles.ts";
import { newFolder, run, write } from "../support/process.ts";
import { RUNNER } from "../support/project.ts";

const sqlite = process.getBuiltinModule("node:sqlite");
const SITE = "https://app.example.com";
const [CHAIN_END, MID_CHAIN] = [0x30000000, 0x10000000];
const PROFILES = {
  "Default": { name: "Home", user_name: "home@example.com" },
  "Profile 1": { name: "仕事", user_name: "work@example.com" },
  "Profile 2": { name: "Guest", user_name: "" },
};

/** A HOME in which Chromium is installed in its usual place. The browser writes its arguments to `log`. */
function newDesktop() {
  const [home, temp] = [newFolder(), newFolder()];
  const [data, log] = [join(home, ".config/chromium"), join(home, "launched")];
  write(join(data, "Local State"), { profile: { info_cache: PROFILES } });
  chmodSync(write(join(home, "bin/chromium"), `#!/bin/sh\nprintf '%s\\n' "$@" > '${log}'`), 0o755);
  const base = { PATH: join(home, "bin"), TMPDIR: temp };
  return {
    data,
    log,
    temp,
    cli: (args: string[], env = {}) => run(RUNNER, args, { home, env: { ...base, ...env } }),
  };
}

function writeHistory(file: string, visits: [url: string, transition: number, status: number][]): void {
  const database = new sqlite.DatabaseSync(write(file, ""));
  database.exec(`CREATE TABLE urls (id, url); CREATE TABLE visits (id, url, visit_time, transition);
    CREATE TABLE context_annotations (visit_id, response_code)`);
  for (const [id, [url, transition, status]] of visits.entries()) {
    database.prepare("INSERT INTO urls VALUES (?, ?)").run(id, url);
    database.prepare("INSERT INTO visits VALUES (?, ?, 13400000000000000, ?)").run(id, id, transition);
    database.prepare("INSERT INTO context_annotations VALUES (?, ?)").run(id, status);
  }
  database.close();
}

test("profiles lists directory, name and e-mail", async () => {
  const { stdout } = await newDesktop().cli(["profiles"]);
  assert.equal(
    stdout,
    "Default\tHome\thome@example.com\nProfile 1\t仕事\twork@example.com\nProfile 2\tGuest\t(signed out)\n",
  );
});

test("open launches that account's profile without a shell, and --dry-run launches nothing", async () => {
  const [{ data, log, cli }, url] = [newDesktop(), `${SITE}/?a=$(id)&b=;x`];
  const dry = await cli(["open", "--account", "work@example.com", url, "--dry-run"], { GATES_CHROME_DIR: data });
  assert.deepEqual(JSON.parse(dry.stdout).slice(1), [`--user-data-dir=${data}`, "--profile-directory=Profile 1", url]);
  assert.ok(!existsSync(log));
  assert.equal((await cli(["open", url, "--account", " Work@Example.com"])).code, 0);
  assert.equal(readFileSync(log, "utf8"), `--profile-directory=Profile 1\n${url}\n`);
});

const FAILING = write(join(newFolder(), "chromium"), "#!/bin/sh\nexit 1");
chmodSync(FAILING, 0o755);

const KILLED = write(join(newFolder(), "chromium"), "#!/bin/sh\nkill -KILL $$");
chmodSync(KILLED, 0o755);

const REFUSALS: [string, string[], object, RegExp][] = [
  ["an unknown account", ["x@example.com", SITE], {}, /x@example\.com[^]*home@example\.com[^]*work@example\.com/],
  ["an empty account", ["", SITE], {}, /--account/],
  ["a URL that is not http(s)", ["home@example.com", "file:///etc/hosts"], {}, /not an http\(s\) URL/],
  ["no browser", ["home@example.com", SITE], { PATH: "" }, /GATES_CHROME/],
  ["a browser that is not there", ["home@example.com", SITE], { GATES_CHROME: "/gone/chromium" }, /did not start/],
  ["a browser that fails", ["home@example.com", SITE], { GATES_CHROME: FAILING }, /did not start/],
  ["a browser that crashes", ["home@example.com", SITE], { GATES_CHROME: KILLED }, /SIGKILL/],
  ["a program of no known browser", ["home@example.com", SITE], { GATES_CHROME: "/bin/true" }, /GATES_CHROME_DIR/],
  ["no user data", ["home@example.com", SITE], { XDG_CONFIG_HOME: "/gone" }, /GATES_CHROME_DIR/],
  ["an unreadable Local State", ["home@example.com", SITE], { GATES_CHROME_DIR: "/gone" }, /Cannot read.*Local State/],
];

for (const [name, args, env, cause] of REFUSALS) {
  test(`open refuses ${name}`, async () => {
    const { log, cli } = newDesktop();
    const { code, stderr } = await cli(["open", "--account", ...args], env);
    assert.deepEqual([code, existsSync(log)], [1, false]);
    assert.match(stderr, cause);
  });
}

/** A HOME with four browsers, each signed in as <its program>@example.com. */
function newCrowdedDesktop() {
  const home = newFolder();
  const folders = {
    "google-chrome": ".config/google-chrome",
    "microsoft-edge": ".config/microsoft-edge",
    "brave-browser": ".config/BraveSoftware/Brave-Browser",
    "chromium-browser": "snap/chromium/common/chromium",
  };
  for (const [program, folder] of Object.entries(folders)) {
    const info_cache = { Default: { name: "Me", user_name: `${program}@example.com` } };
    write(join(home, folder, "Local State"), { profile: { info_cache } });
    write(join(home, "bin", program), folder.startsWith("snap") ? "exec /snap/bin/chromium" : "");
  }
  const open = (program: string, env = {}) =>
    run(RUNNER, ["open", "--account", `${program}@example.com`, SITE, "--dry-run"], {
      home,
      env: { PATH: join(home, "bin"), ...env },
    });
  return { home, programs: Object.keys(folders), open };
}

test("Chrome, Edge, Brave and Ubuntu's snap each open their own accounts", async () => {
  const { home, programs, open } = newCrowdedDesktop();
  for (const program of programs) {
    const launch = JSON.parse((await open(program)).stdout);
    assert.deepEqual(launch, [join(home, "bin", program), "--profile-directory=Default", `${SITE}/`]);
  }
});

test("GATES_CHROME alone looks only in that browser's profiles", async () => {
  const { home, open } = newCrowdedDesktop();
  const env = { GATES_CHROME: join(home, "bin/microsoft-edge") };
  assert.match((await open("google-chrome", env)).stderr, /No profile is signed in as google-chrome/);
  assert.equal((await open("microsoft-edge", env)).code, 0);
});

test("GATES_CHROME_DIR alone starts the browser that the folder is named after", async () => {
  const { home, open } = newCrowdedDesktop();
  const programFor = async (folder: string) => {
    const GATES_CHROME_DIR = join(home, folder);
    write(join(GATES_CHROME_DIR, "Local State"), { profile: { info_cache: { A: { user_name: "a@example.com" } } } });
    return basename(JSON.parse((await open("a", { GATES_CHROME_DIR })).stdout)[0]);
  };
  assert.deepEqual([await programFor("edge-data"), await programFor("knowledge")], ["microsoft-edge", "google-chrome"]);
});

test(
  "whose counts only real landings, shows no history, and outlives an unreadable file",
  { skip: !sqlite },
  async () => {
    const { data, temp, cli } = newDesktop();
    writeHistory(join(data, "Default/History"), [
      [`${SITE}/secret`, MID_CHAIN, 200],
      [`${SITE}/users/sign_in?next=/secret`, CHAIN_END, 200],
      [`${SITE}/secret`, CHAIN_END, 404],
      [`${SITE}.evil.example/secret`, CHAIN_END, 200],
      [`https://other.example/?q=${SITE}`, CHAIN_END, 200],
    ]);
    writeHistory(join(data, "Profile 1/History"), [[`${SITE}/secret`, CHAIN_END, 200]]);
    write(join(data, "Profile 2/History"), "not a database, though long enough to be taken for one".repeat(9));
    const before = readFileSync(join(data, "Profile 1/History"));

    const rows = JSON.parse((await cli(["whose", SITE, "--json"])).stdout);
    const ranking = rows.map((row: Record<string, string>) =>
      `${row.directory} ${row.error ? "unreadable" : row.visits}`
    );
    assert.deepEqual(ranking, ["Profile 1 1", "Default 0", "Profile 2 unreadable"]);
    const { stdout } = await cli(["whose", SITE], { GATES_ACCOUNTS: "example.com=ops@example.com" });
    assert.match(stdout, /^GATES_ACCOUNTS names ops@example.com.*\nProfile 1\t/);
    assert.doesNotMatch(stdout, /secret/);
    assert.deepEqual([readdirSync(temp), readFileSync(join(data, "Profile 1/History"))], [[], before]);
  },
);

test("without node:sqlite, whose says what it needs", { skip: Boolean(sqlite) }, async () => {
  assert.match((await newDesktop().cli(["whose", SITE])).stderr, /needs node:sqlite/);
});

test("each system's user data and programs", () => {
  const env = { HOME: "/u", PATH: "/bin", LOCALAPPDATA: "C:\\L", PROGRAMFILES: "C:\\P" };
  const firsts = (platform: string, more = {}) =>
    browsersOn(platform, { ...env, ...more }).slice(0, 2).map((b) => [b.data, b.programs[0]]);
  assert.deepEqual(firsts("linux"), [["/u/.config/google-chrome", "/bin/google-chrome"], [
    "/u/.config/chromium",
    "/bin/chromium",
  ]]);
  assert.equal(firsts("linux", { XDG_CONFIG_HOME: "/x" })[0]![0], "/x/google-chrome");
  assert.deepEqual(firsts("darwin"), [
    ["/u/Library/Application Support/Google/Chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"],
    ["/u/Library/Application Support/Chromium", "/Applications/Chromium.app/Contents/MacOS/Chromium"],
  ]);
  assert.deepEqual(firsts("win32"), [
    ["C:\\L\\Google\\Chrome\\User Data", "C:\\P\\Google\\Chrome\\Application\\chrome.exe"],
    ["C:\\L\\Chromium\\User Data", "C:\\P\\Chromium\\Application\\chrome.exe"],
  ]);
});

test("on Windows, a variable is found in whatever case it has", () => {
  const [chrome] = browsersOn("win32", { ProgramFiles: "C:\\P", LocalAppData: "C:\\L" });
  assert.equal(chrome!.programs[0], "C:\\P\\Google\\Chrome\\Application\\chrome.exe");
});
