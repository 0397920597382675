/** Replies that several tests use. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./project.ts";

export const LINK = "https://console.cloud.google.com/billing";
export const CLAIM = "13件、全部読んで外しました。";
export const EVIDENCE = "根拠: 保存した13ファイルを開いて本文の長さを数えた。";
export const LONG_JA = "設定ファイルの構成を順に説明します。".repeat(14);
export const LONG_EN = "The loader reads three files in order. ".repeat(7).trim();
export const FOOTER_JA = "次に あなたがすること: なし\nこの後の自動進行: なし（完了）\nこのセッション: 閉じてよい";
export const FOOTER_EN = "Next for you: none\nWhat happens next: none (done)\nThis session: safe to close";
export const ATTENDED = { CLAUDE_CODE_SESSION_ATTENDED: "1" };

export function fixture(name: string): string {
  return join(ROOT, "tests", "fixtures", name);
}

export function readJsonl(file: string) {
  return readFileSync(file, "utf8").split("\n").filter(Boolean).map((line) => JSON.parse(line));
}
