/** Edits JSON with comments in place: all that does not change keeps its bytes. */
import { internals } from "./cli.ts";

const { fail } = internals.errors;
const { isDeepStrictEqual } = process.getBuiltinModule("node:util");

const JSON_TOKEN = /"(?:[^"\\\n]|\\.)*"|\/\/.*|\/\*[^]*?\*\/|[{}[\],:]|[^\s{}[\],:"/]+/g;

/** The way to a value: ["hooks", "Stop", 0]. */
type JsonPath = (string | number)[];

/** Where a value lies in the text. A member's `start` is that of its key. */
interface Span {
  key: string | number;
  start: number;
  valueStart: number;
  end: number;
}

/** The text with spaces for its comments and its BOM, so that offsets stay the same. */
export function withoutComments(text: string): string {
  const blanked = text.replace(JSON_TOKEN, (token) => token.startsWith("/") ? token.replace(/[^\r\n]/g, " ") : token);
  return blanked.replace(/^\ufeff/, " ");
}

function childrenOf(text: string, { valueStart, end }: Span): Span[] {
  const isObject = text[valueStart] === "{";
  const children: Span[] = [];
  let depth = 0;
  let previous = ",";
  for (const { 0: token, index } of withoutComments(text).slice(valueStart + 1, end - 1).matchAll(JSON_TOKEN)) {
    const at = valueStart + 1 + index;
    if (depth === 0 && previous === ",") {
      children.push({ key: isObject ? JSON.parse(token) : children.length, start: at, valueStart: at, end: at });
    }
    if (depth === 0 && previous === ":") children.at(-1)!.valueStart = at;
    if (depth > 0 || token !== ",") children.at(-1)!.end = at + token.length;
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return children;
}

function spanAt(text: string, keys: JsonPath): Span | undefined {
  if (!keys.length) {
    const bare = withoutComments(text);
    return { key: "", start: bare.search(/\S/), valueStart: bare.search(/\S/), end: bare.trimEnd().length };
  }
  const parent = spanAt(text, keys.slice(0, -1));
  const [span, twin] = parent ? childrenOf(text, parent).filter(({ key }) => key === keys.at(-1)) : [];
  return twin ? fail(`The file has "${keys.join(".")}" twice`) : span;
}

/** What starts a new line at this depth, in the text's own manner. */
function lineBreakIn(text: string, depth: number): string {
  return (text.includes("\r\n") ? "\r\n" : "\n") + indentOf(text).repeat(depth);
}

function indentOf(text: string): string {
  return /^[ \t]+(?=")/m.exec(text)?.[0] ?? "  ";
}

function laidOut(value: unknown, text: string, depth: number, isOneLine: boolean): string {
  return JSON.stringify(value, null, isOneLine ? "" : indentOf(text)).replaceAll("\n", lineBreakIn(text, depth));
}

function withValue(text: string, keys: JsonPath, value: unknown): string {
  const { valueStart, end } = spanAt(text, keys)!;
  const isOneLine = !text.slice(valueStart, end).includes("\n");
  return text.slice(0, valueStart) + laidOut(value, text, keys.length, isOneLine) + text.slice(end);
}

/** Puts a value last in an object or, without a key, in a list. It is laid out as its neighbours are. */
function withChild(text: string, keys: JsonPath, key: string | undefined, value: unknown): string {
  const parent = spanAt(text, keys)!;
  const last = childrenOf(text, parent).at(-1);
  const inside = text.slice(parent.valueStart + 1, parent.end - 1);
  const isOneLine = inside.trim() !== "" && !inside.includes("\n");
  const json = laidOut(value, text, keys.length + 1, isOneLine);
  const child = (isOneLine ? " " : lineBreakIn(text, keys.length + 1)) +
    (key === undefined ? json : `"${key}": ${json}`);
  const at = parent.valueStart + 1 + inside.trimEnd().length; // after any comment, so that it stays with its line
  const closing = inside.includes("\n") || isOneLine ? "" : lineBreakIn(text, keys.length);
  const before = last ? `${text.slice(0, last.end)},${text.slice(last.end, at)}` : text.slice(0, at);
  return before + child + closing + text.slice(at);
}

/** Undoes `withChild`. The comments around the child stay. */
function withoutChild(text: string, keys: JsonPath): string {
  const parent = spanAt(text, keys.slice(0, -1))!;
  const siblings = childrenOf(text, parent);
  const index = siblings.findIndex(({ key }) => key === keys.at(-1));
  const { start, end } = siblings[index]!;
  const rest = text.slice(parent.valueStart + 1, start) + text.slice(end, parent.end - 1);
  if (!rest.trim()) return text.slice(0, parent.valueStart + 1) + text.slice(parent.end - 1);

  const bare = withoutComments(text);
  const comma = siblings.length > 1 ? bare.indexOf(",", siblings[Math.max(0, index - 1)]!.end) : -1;
  const part = (from: number, to: number) =>
    comma >= from && comma < to ? text.slice(from, comma) + text.slice(comma + 1, to) : text.slice(from, to);
  const before = part(0, start);
  const after = part(end, text.length);
  const endsInComment = !withoutComments(`${before.trimEnd()}x`).endsWith("x");
  return (endsInComment && !/^\r?\n/.test(after) ? before : before.trimEnd()) + after;
}

type Members = Record<string, unknown>;

function patchedList(text: string, keys: JsonPath, before: unknown[], after: unknown[]): string {
  if (before.length > after.length) {
    const isGone = (item: unknown) => !after.some((other) => isDeepStrictEqual(item, other));
    const differs = (item: unknown, at: number) => !isDeepStrictEqual(item, after[at]);
    const index = before.some(isGone) ? before.findLastIndex(isGone) : before.findIndex(differs);
    return patchedList(withoutChild(text, [...keys, index]), keys, before.toSpliced(index, 1), after);
  }
  const withItem = (json: string, item: unknown, at: number) =>
    at < before.length ? patchedAt(json, [...keys, at], before[at], item) : withChild(json, keys, undefined, item);
  return after.reduce(withItem, text);
}

function patchedObject(text: string, keys: JsonPath, before: Members, after: Members): string {
  return Object.keys({ ...before, ...after }).reduce((json, key) => {
    const inner = [...keys, key];
    if (!(key in before)) return withChild(json, keys, key, after[key]);
    if (key in after) return patchedAt(json, inner, before[key], after[key]);
    const { start, end } = spanAt(json, inner)!;
    const holdsComment = withoutComments(json).slice(start, end) !== json.slice(start, end);
    if (!holdsComment || typeof before[key] !== "object") return withoutChild(json, inner);
    return patchedAt(json, inner, before[key], Array.isArray(before[key]) ? [] : {}); // emptied, so that it stays
  }, text);
}

function patchedAt(text: string, keys: JsonPath, before: unknown, after: unknown): string {
  if (isDeepStrictEqual(before, after)) return text;
  if (Array.isArray(before) && Array.isArray(after)) return patchedList(text, keys, before, after);
  const areObjects = before?.constructor === Object && after?.constructor === Object;
  return areObjects ? patchedObject(text, keys, before as Members, after as Members) : withValue(text, keys, after);
}

/** The text, changed as little as it takes to mean `value`. */
export function patched(text: string, value: unknown): string {
  return patchedAt(text, [], JSON.parse(withoutComments(text)), JSON.parse(JSON.stringify(value)));
}
