/** Finds the installed browsers and their profiles: Chrome, Chromium, Edge and Brave. */
import type { Settings } from "../done-claim-gate.ts";
import { internals } from "./cli.ts";

const { KILOBYTE } = internals.constants;
const { fail, ifPossible } = internals.errors;
const { fs, path, homePath, readableSize } = internals.files;
const { parseJson, textOf } = internals.json;

export function isFile(file: string): boolean {
  return readableSize(file) !== undefined;
}

/** A browser's user-data folder and its program, by system. */
const BROWSERS = [
  {
    name: "Chrome",
    linux: { folder: "google-chrome", programs: ["google-chrome", "google-chrome-stable"] },
    mac: { folder: "Google/Chrome", app: "Google Chrome" },
    windows: { folder: "Google\\Chrome", program: "chrome.exe" },
  },
  {
    name: "Chromium",
    linux: { folder: "chromium", programs: ["chromium", "chromium-browser"] },
    mac: { folder: "Chromium", app: "Chromium" },
    windows: { folder: "Chromium", program: "chrome.exe" },
  },
  {
    name: "Edge",
    linux: { folder: "microsoft-edge", programs: ["microsoft-edge", "microsoft-edge-stable", "msedge"] },
    mac: { folder: "Microsoft Edge", app: "Microsoft Edge" },
    windows: { folder: "Microsoft\\Edge", program: "msedge.exe" },
  },
  {
    name: "Brave",
    linux: { folder: "BraveSoftware/Brave-Browser", programs: ["brave-browser", "brave-browser-stable", "brave"] },
    mac: { folder: "BraveSoftware/Brave-Browser", app: "Brave Browser" },
    windows: { folder: "BraveSoftware\\Brave-Browser", program: "brave.exe" },
  },
];
const SNAP = "Chromium (snap)";

/** Where a browser would be on one system: its user-data folder, and the paths that its program may have. */
export type BrowserPlace = { name: string; data: string; programs: string[] };

/** A user-data folder that is there, and the program that belongs to it. */
interface Browser {
  name: string;
  data: string;
  program: string | undefined;
  /** The program might not use this folder unless it is told to. */
  mustNameData: boolean;
}

export interface Profile {
  directory: string;
  name: string;
  email: string;
  browser: Browser;
}

/** Where each browser keeps its user data and its program on a system. */
export function browsersOn(platform: string, env: Settings): BrowserPlace[] {
  if (platform === "win32") {
    const valueOf = (name: string) => Object.entries(env).find(([key]) => key.toUpperCase() === name)?.[1];
    const roots = ["PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"].map(valueOf).filter(Boolean); // in any case
    return BROWSERS.map(({ name, windows: { folder, program } }) => ({
      name,
      data: `${valueOf("LOCALAPPDATA")}\\${folder}\\User Data`,
      programs: roots.map((root) => `${root}\\${folder}\\Application\\${program}`),
    }));
  }
  if (platform === "darwin") {
    return BROWSERS.map(({ name, mac: { folder, app } }) => ({
      name,
      data: `${env.HOME}/Library/Application Support/${folder}`,
      programs: ["", env.HOME].map((root) => `${root}/Applications/${app}.app/Contents/MacOS/${app}`),
    }));
  }
  const folders = (env.PATH ?? "").split(":").filter(Boolean);
  const configHome = env.XDG_CONFIG_HOME || `${env.HOME}/.config`;
  const chromeHome = env.CHROME_CONFIG_HOME || configHome;
  const places = BROWSERS.map(({ name, linux: { folder, programs } }) => ({
    name,
    data: `${name.startsWith("Chrom") ? chromeHome : configHome}/${folder}`,
    programs: folders.flatMap((each) => programs.map((program) => `${each}/${program}`)),
  }));
  const snap = { name: SNAP, data: `${env.HOME}/snap/chromium/common/chromium` };
  return [...places, { ...snap, programs: ["/snap/bin/chromium", ...places[1]!.programs] }];
}

/** Ubuntu's /usr/bin/chromium-browser is a short script that starts the snap. */
function startsSnap(program: string): boolean {
  const isScript = (readableSize(program) ?? Infinity) < 16 * KILOBYTE;
  return program.includes("/snap/") || (isScript && String(fs.readFileSync(program)).includes("/snap/bin/"));
}

/** The places that a program may belong to, going by its path or else by its name. */
function placesOf(program: string, places: BrowserPlace[]): BrowserPlace[] {
  const nameOf = (file: string) => file.split(/[\\/]/).at(-1)!.toLowerCase().replace(/\.exe$/, "");
  const byPath = places.filter(({ programs }) => programs.includes(program));
  const rows = BROWSERS.filter(({ name, linux, mac }) =>
    [name, mac.app, ...linux.programs].map(nameOf).includes(nameOf(program))
  );
  const found = byPath.length ? byPath : places.filter((place) => rows.some(({ name }) => place.name.startsWith(name)));
  return startsSnap(program) ? found.filter(({ name }) => name === SNAP) : found;
}

/** The browsers to look in. One browser's program is never paired with another's data, unless the user pairs them. */
function findBrowsers(): Browser[] {
  const { GATES_CHROME: chosen, GATES_CHROME_DIR: chosenData, CHROME_USER_DATA_DIR: movedData } = process.env;
  const all = browsersOn(process.platform, { ...process.env, HOME: homePath() });
  const programOf = (place: BrowserPlace) =>
    chosen || place.programs.find((program) => isFile(program) && placesOf(program, all).includes(place));

  if (chosenData) {
    const data = path.resolve(chosenData.replace(/^~/, () => homePath()));
    const lastFolders = data.split(/[\\/]/).slice(-4).join("/").toLowerCase();
    const family = /\b(?:edge|brave)\b/.exec(lastFolders)?.[0] ?? "chrom";
    const places = all.filter((place) => place.data === data);
    const sameFamily = places.length ? places : all.filter(({ name }) => name.toLowerCase().startsWith(family));
    return [{ name: sameFamily[0]!.name, data, program: sameFamily.map(programOf).find(Boolean), mustNameData: true }];
  }
  const places = chosen ? placesOf(chosen, all) : all;
  if (!places.length) fail(`Cannot tell which browser ${chosen} is. Set GATES_CHROME_DIR to its user-data folder`);
  const browsers = places.map((place): Browser => {
    const program = programOf(place);
    const isMoved = Boolean(movedData) && place.name.startsWith("Chrom");
    const mustNameData = place.name === SNAP && !startsSnap(program ?? "");
    return { name: place.name, data: isMoved ? movedData! : place.data, program, mustNameData };
  }).filter(({ data }) => isFile(path.join(data, "Local State")));
  if (!browsers.length) fail(`No browser data in ${places.map(({ data }) => data).join(" or ")}. Set GATES_CHROME_DIR`);
  const usableFirst = browsers.sort((a, b) => Number(!a.program) - Number(!b.program));
  return usableFirst.filter(({ data }, index) => usableFirst.findIndex((other) => other.data === data) === index);
}

/** As `Local State` lists them now. */
function profilesOf(browser: Browser): Profile[] {
  type LocalState = { profile?: { info_cache?: Record<string, { name?: string; user_name?: string } | null> } };
  const file = path.join(browser.data, "Local State");
  const text = ifPossible(() => new TextDecoder().decode(fs.readFileSync(file))) ??
    fail(`Cannot read ${file}. Check GATES_CHROME_DIR`);
  const cache = parseJson<LocalState>(text)?.profile?.info_cache ?? fail(`Cannot read ${file}: it lists no profiles`);
  return Object.entries(cache).map(([directory, profile]) => (
    { directory, name: textOf(profile?.name), email: textOf(profile?.user_name), browser }
  ));
}

export function findProfiles(): Profile[] {
  return findBrowsers().flatMap(profilesOf);
}
