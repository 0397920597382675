// The few Node globals that tsc needs without @types/node. They are loose: `deno check` is the authority on built-ins.
// deno-lint-ignore-file no-explicit-any
declare const process: { env: Record<string, string | undefined>; argv: string[]; [name: string]: any };
declare const Buffer: any;
interface ImportMeta {
  main?: boolean;
  filename?: string;
}
