/**
 * `open`, `whose` and `profiles`. They read the browser's list of profiles, and `open` starts the browser. `whose`
 * reads a private copy of each profile's history, and prints only its number of visits to one site.
 */
import type { Invocation, Settings } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";
import { findProfiles, isFile, type Profile } from "./profiles.ts";

const { SECOND } = internals.constants;
const { fail } = internals.errors;
const { fs, path } = internals.files;
const { toHalfWidth } = internals.text;

/** The browser is named only if there are several. */
function describeProfile({ directory, name, email, browser }: Profile, all: Profile[]): string {
  const isOneBrowser = all.every((other) => other.browser === browser);
  return [directory, name, email || "(signed out)", ...isOneBrowser ? [] : [browser.name]].join("\t");
}

function describeProfiles(profiles: Profile[]): string {
  return profiles.map((profile) => describeProfile(profile, profiles)).join("\n");
}

function webUrlIn(args: string[]): URL {
  if (args.length !== 1) fail("Give one URL. See --help");
  const link = args[0]!.trim();
  return /^https?:\/\//i.test(link) && URL.canParse(link) ? new URL(link) : fail(`"${link}" is not an http(s) URL`);
}

/** The accounts that GATES_ACCOUNTS names for a URL. Only url-account reads that setting, and it may be gone. */
async function mappedAccounts(url: URL, settings: Settings): Promise<string[]> {
  const urlAccount = await import("../url-account-gate.ts").catch(() => undefined);
  return urlAccount?.accountsFor(url.href, settings) ?? [];
}

/** A browser makes a new profile for a directory that it does not know, so the account is resolved first. */
async function open({ words, flags }: Invocation, settings: Settings): Promise<void> {
  const url = webUrlIn(words);
  const account = toHalfWidth(flags.account ?? "").trim().toLowerCase() || fail("open needs --account EMAIL");
  const mapped = await mappedAccounts(url, settings);
  const profiles = findProfiles();
  const { directory, email, browser } = profiles.find((profile) => profile.email.toLowerCase() === account) ??
    fail(`No profile is signed in as ${account}. The profiles are:\n${describeProfiles(profiles)}`);
  const program = browser.program ?? fail(`The program of ${browser.name} was not found. Set GATES_CHROME`);
  if (mapped.some((name) => name.includes("@")) && !mapped.some((name) => account.endsWith(name.replace(/^\*/, "")))) {
    console.error(`Note: GATES_ACCOUNTS names ${mapped.join(" or ")}.`);
  }

  const folder = browser.mustNameData ? [`--user-data-dir=${browser.data}`] : [];
  const launch = [...folder, `--profile-directory=${directory}`, url.href];
  if (flags["dry-run"]) return console.log(JSON.stringify([program, ...launch]));
  await startBrowser(program, launch);
  console.log(`Opened in ${directory} (${email})`);
}

/** A browser that cannot start says so within a second. */
async function startBrowser(program: string, args: string[]): Promise<void> {
  const { spawn } = process.getBuiltinModule("node:child_process");
  const child = spawn(program, args, { detached: true, stdio: "ignore" });
  const trouble = await new Promise((resolve) => {
    setTimeout(resolve, SECOND);
    child.on("error", resolve).on("exit", (code: number | null, signal: string | null) => resolve(code || signal));
  });
  if (trouble) fail(`The browser ${program} did not start (${trouble}). Check GATES_CHROME`);
  child.unref();
}

const LOGIN_PAGE = /(^|\/)(log[_-]?in|sign[_-]?in|servicelogin|accountchooser|sso|oauth2?|authorize)(\/|\.|$)/i;
/** Visits that ended a redirect chain with status 200. Login bounces and 404s are in the history too. */
const LANDINGS = `
  SELECT urls.url AS url, count(*) AS visits FROM visits
  JOIN urls ON urls.id = visits.url JOIN context_annotations ON context_annotations.visit_id = visits.id
  WHERE visits.transition & 0x20000000 AND response_code = 200 AND instr(urls.url, ?) GROUP BY urls.url`;

async function whose({ words, flags }: Invocation, settings: Settings): Promise<void> {
  const url = webUrlIn(words);
  const mapped = await mappedAccounts(url, settings);
  if (mapped.length && !flags.json) console.log(`GATES_ACCOUNTS names ${mapped.join(" or ")} for this URL.`);
  if (!process.getBuiltinModule("node:sqlite")) {
    fail("whose needs node:sqlite: Node 22.13 or later (or --experimental-sqlite), or Deno 2.2 or later");
  }
  const profiles = findProfiles();
  const ranking = profiles.map((profile) => ({ ...profile, ...visitsOf(profile, url.host) }))
    .sort((a, b) => b.visits - a.visits);
  if (flags.json) return console.log(JSON.stringify(ranking.map((row) => ({ ...row, browser: row.browser.name }))));
  for (const row of ranking) {
    console.log(`${describeProfile(row, profiles)}\t${row.error ?? `successful visits: ${row.visits}`}`);
  }
  if (!ranking[0]?.visits) console.log(`No profile is known to have reached ${url.host}. Ask the user.`);
}

/** Counts in a private copy, since the running browser locks its history. */
function visitsOf({ browser, directory }: Profile, host: string): { visits: number; error?: string } {
  const history = path.join(browser.data, directory, "History");
  if (!fs.existsSync(history)) return { visits: 0 };
  const folder = fs.mkdtempSync(path.join(process.getBuiltinModule("node:os").tmpdir(), "stop-gates-"));
  try {
    for (const suffix of ["", "-journal", "-wal"].filter((each) => isFile(history + each))) {
      fs.copyFileSync(history + suffix, path.join(folder, `History${suffix}`));
    }
    return { visits: landingsIn(path.join(folder, "History"), host.replace(/^www\./, "")) };
  } catch (error) {
    return { visits: 0, error: `History is unreadable: ${(error as Error).message}` };
  } finally {
    fs.rmSync(folder, { recursive: true, force: true });
  }
}

function landingsIn(history: string, site: string): number {
  const database = new (process.getBuiltinModule("node:sqlite").DatabaseSync)(history);
  try {
    const rows = database.prepare(LANDINGS).all(site) as { url: string; visits: number }[];
    const isInside = ({ host, pathname }: URL) => host.replace(/^www\./, "") === site && !LOGIN_PAGE.test(pathname);
    const landings = rows.filter(({ url }) => URL.canParse(url) && isInside(new URL(url)));
    return landings.reduce((sum, { visits }) => sum + visits, 0);
  } finally {
    database.close();
  }
}

export async function runBrowserCommand(invocation: Invocation, settings: Settings): Promise<void> {
  const { name, words } = invocation;
  if (name === "open") return await open(invocation, settings);
  if (name === "whose") return await whose(invocation, settings);
  if (words.length) fail(`Unexpected argument "${words[0]}". See --help`);
  console.log(describeProfiles(findProfiles()));
}
