/** Runs the gates as a host or a person would: a real process, a temporary HOME and nothing else in the environment. */
import { spawn } from "node:child_process";
import { copyFileSync, cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Writable } from "node:stream";
import { GATE_FILES, ROOT } from "./project.ts";

export const IS_DENO = "Deno" in globalThis;
export const RUNTIME = IS_DENO
  ? [process.execPath, "run", "-A", "--no-config", "--no-lock"]
  : [process.execPath, "--experimental-strip-types", "--no-warnings"];

export interface Options {
  home?: string;
  cwd?: string;
  env?: Record<string, string | undefined>;
  /** A payload, text or bytes, or a function that is handed the child's stdin. */
  input?: object | string | ((stdin: Writable) => void);
  timeout?: number;
}

const scratch = realpathSync(mkdtempSync(join(tmpdir(), "stop-gates-test-")));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** A compile cache that all of this file's processes share, since filling one takes longer than most tests. */
export const COMPILE_CACHE = join(scratch, "cache/stop-gates");
mkdirSync(COMPILE_CACHE, { recursive: true });

export function newFolder(): string {
  return mkdtempSync(join(scratch, "f-"));
}

export function write(file: string, content: string | Uint8Array | object): string {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content));
  return file;
}

/** Copies the five files into a folder, and returns the runner's path there. */
export function copyFive(folder: string): string {
  write(join(folder, "package.json"), { type: "module" });
  for (const file of [...GATE_FILES, "run-gates.ts"]) copyFileSync(join(ROOT, file), join(folder, file));
  return join(folder, "run-gates.ts");
}

/** The same with .tools/. */
export function copySet(folder: string): string {
  cpSync(join(ROOT, ".tools"), join(folder, ".tools"), { recursive: true });
  return copyFive(folder);
}

export function exec([program, ...args]: string[], options: Options = {}) {
  const { home = newFolder(), cwd = home, input = "", timeout = 60_000 } = options;
  const base = { HOME: home, PATH: `${dirname(process.execPath)}:/usr/bin:/bin`, NO_COLOR: "1" };
  const caches = {
    NODE_COMPILE_CACHE: COMPILE_CACHE,
    DENO_DIR: join(scratch, "deno"),
    DENO_NO_UPDATE_CHECK: "1",
  };
  const child = spawn(program!, args, { cwd, timeout, env: { ...base, ...caches, ...options.env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (s) => output[name] += s);
  }
  child.stdin.on("error", () => {}); // a hook may exit without reading
  if (typeof input === "function") input(child.stdin);
  else child.stdin.end(typeof input === "string" || input instanceof Uint8Array ? input : JSON.stringify(input));
  return new Promise<typeof output & { code: number | null }>((resolve, reject) =>
    child.on("error", reject).on("close", (code) => resolve({ code, ...output }))
  );
}

/** For NODE_OPTIONS: makes Node say that it runs on Windows. */
export const AS_WINDOWS = `--import=data:text/javascript,Object.defineProperty(process,'platform',{value:'win32'})`;

export function run(script: string, args: string[], options?: Options) {
  return exec([...RUNTIME, script, ...args], options);
}

/** One Stop event. Throws unless the hook exits 0 with nothing, or one line of JSON, on stdout. Failing open is no pass. */
export async function stop(script: string, input: Options["input"], options: Options = {}) {
  const { code, stdout, stderr } = await run(script, [], { ...options, input });
  const answer = stdout.replace(/^\{"type":"progress".*\n/, ""); // Copilot's form of a notice comes first
  if (code !== 0 || answer.trim().includes("\n")) throw new Error(`exit ${code}: ${stdout}${stderr}`);
  const { decision: given, reason = "", systemMessage: notice = "" } = JSON.parse(answer || "{}");
  const decision = given ?? (/nothing was checked|gate did not run/i.test(notice) ? "failed open" : "pass");
  return { decision, reason, notice, stdout } as Record<"decision" | "reason" | "notice" | "stdout", string>;
}

export function payload(reply: string | undefined, more: object = {}) {
  const stop = { session_id: "s1", prompt_id: "p1", hook_event_name: "Stop", stop_hook_active: false };
  return { ...stop, last_assistant_message: reply, ...more };
}

/** Successive stops in one turn. */
export async function turn(script: string, replies: string[], options: Options = {}) {
  const [home, stops] = [options.home ?? newFolder(), [] as Awaited<ReturnType<typeof stop>>[]];
  for (const reply of replies) {
    stops.push(await stop(script, payload(reply, { stop_hook_active: stops.length > 0 }), { ...options, home }));
  }
  return stops;
}

export function decisions(stops: { decision: string }[]): string {
  return stops.map((stop) => stop.decision).join(" ");
}
