/** The url-account gate: which links need an account, and which words give one. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { type Context, judge, type Step } from "../url-account-gate.ts";
import { LINK } from "./support/samples.ts";

const PR = "https://github.com/acme/app/pull/7";
const OPEN = "https://gitlab.com/acme/app/-/merge_requests/7";
const SHEET = "https://docs.google.com/spreadsheets/d/1x/edit";

/** A behaviour, a reply, and the URLs that it must be blocked for. */
const CASES: [string, string, ...string[]][] = [
  ["a billing link with no account blocks and is listed", `請求は ${LINK} から確認できます。`, LINK],
  ["with （**team@example.com** で開く） it passes", `${LINK} （**team@example.com** で開く）`],
  ["a declaration covers several GitHub links", `以下はすべて **acme-dev** で開く\n\n\n\n${PR}\n${PR}1`],
  ["an English declaration covers them too", `${PR}\n\n\n\nAll links above open as dev@example.com.`],
  ["a declaration in the imperative", `Open all of these links as **acme-dev**.\n\n\n\n${PR}`],
  ["a declaration needs an account", `All URLs below open as expected.\n\n\n\n${PR}`, PR],
  ["a negated declaration is none", `すべて a@example.com で開けません。\n\n\n\n${PR}`, PR],
  ["a repository named settings may be public", "https://github.com/acme/settings (public)"],
  [
    "the settings of such a repository may not",
    "https://github.com/acme/billing/settings (public)",
    "https://github.com/acme/billing/settings",
  ],
  ["citations do not trigger", "See https://en.wikipedia.org/wiki/Hook and https://example.com/administration."],
  ["authuser=1 is exempt", `${SHEET}?authuser=1`],
  ["the absence of authuser blocks", SHEET, SHEET],
  ["an empty authuser blocks", `${SHEET}?authuser=&x=1`, `${SHEET}?authuser=&x=1`],
  ["/a/<domain>/ is exempt", "https://docs.google.com/a/example.com/document/d/1/edit"],
  ["/u/1/ is no account", "https://drive.google.com/drive/u/1/home", "https://drive.google.com/drive/u/1/home"],
  ["an address as authuser names the account", `${LINK}?authuser=ops@example.com`],
  ["fenced URLs are ignored", `\`\`\`sh\nopen ${LINK}\n\`\`\`\n~~~\n${PR}\n~~~`],
  ["an unclosed fence runs to the end", `1. Run:\n   \`\`\`\n   ${LINK}`],
  ["a Markdown sample may nest fences", `\`\`\`md\n\`\`\`sh\n${PR}\n\`\`\`\n\`\`\`\n${LINK}`, LINK],
  ["a fence in a diff closes nothing", `\`\`\`diff\n+ \`\`\`\n+ ${PR}\n\`\`\`\n${LINK}`, LINK],
  ["a one-line fence is inline code", `\`\`\`x\`\`\` then\n${LINK}`, LINK],
  ["http://localhost:3000/admin is ignored", "http://localhost:3000/admin"],
  ["other local hosts are ignored", "http://127.0.0.1/admin http://[::1]:80/login http://a.local/admin"],
  ["public documentation is ignored", "https://docs.github.com/en/account/settings https://vercel.com/docs"],
  ["a manual's page about an admin is ignored", "https://docs.example.org/ref/admin/ https://x.org/docs/api/console"],
  ["a GitHub owner called docs is no documentation", "https://github.com/docs/a", "https://github.com/docs/a"],
  ["a subdomain of a listed host", "https://acme.slack.com/archives/C1", "https://acme.slack.com/archives/C1"],
  [
    "a regional AWS console",
    "https://us-east-1.console.aws.amazon.com/s3",
    "https://us-east-1.console.aws.amazon.com/s3",
  ],
  ["a host with its final dot", "https://github.com./a", "https://github.com./a"],
  ["a scheme with nothing after it", "Links start with https:// or http://[::"],
  ["a lookalike host", "https://notgithub.com/a https://github.com.example.org/a https://dropbox.com/a"],
  ["a whole path segment", "https://example.com/app/Settings?tab=1", "https://example.com/app/Settings?tab=1"],
  ["a segment in the query is none", "https://example.com/?next=/admin/"],
  ["letter case", "HTTPS://GitHub.com/Acme", "HTTPS://GitHub.com/Acme"],
  ["full-width letters", "ｈｔｔｐｓ：／／ｇｉｔｈｕｂ．ｃｏｍ／ａ です", "https://github.com/a"],
  ["each URL once, in order", `${PR}, ${LINK} and ${PR}.`, PR, LINK],
  ["Markdown is not part of a URL", `**${PR}** _${LINK}_ [${SHEET}](${SHEET} "t")`, PR, LINK, SHEET],
  ["brackets in pairs are part of a URL", `(see ${PR}_(x)).`, `${PR}_(x)`],
  ["Japanese text ends a URL", `「${PR}」を開き、${LINK}。`, PR, LINK],
  ["a comma between URLs", `${PR},${LINK}`, PR, LINK],
  ["an account two lines away", `ops@example.com\n\n${LINK}\n\n\n${PR}`, PR],
  ["an account two lines below", `${LINK}\n\nops@example.com`],
  ["an address glued to the link's bracket", `[Billing](${LINK}):ops@example.com`],
  ["a full-width address", `${LINK} ｏｐｓ＠ｅｘａｍｐｌｅ．ｃｏｍ`],
  ["things that look like addresses", `git@github.com pkg@1.2.3 logo@2x.png me@host.com:a/b.git ${PR}`, PR],
  ["a user inside a URL", "https://me@github.com/a", "https://me@github.com/a"],
  ["open as **name**", `${PR} (open as **acme-dev**)`],
  ["sign in as __name__", `Sign in as __acme-dev__ at ${PR}`],
  ["with the **name** account", `Open ${PR} with the **acme-dev** account.`],
  ["a label and a name in one bold span", `${PR} **Account: acme-dev**`],
  ["a bold adjective before account", `Open ${PR} with the **right** account.`, PR],
  ["a bold label and a bold name", `**アカウント：** **経理**\n${LINK}`],
  ["a Japanese name", `${LINK} は **経理用** のアカウントで開いてください`],
  ["a bold label alone", `**Account:** see below, **really**\n${PR}`, PR],
  ["any bold word", `**Important**: ${PR}`, PR],
  ["a browser is no account", `${PR} （**シークレットウィンドウ** で開く）`, PR],
  ["an unfilled placeholder", `${PR} (open as **account**) （**アカウント** で開く） Account: **<name>**`, PR],
  ["a description is no account", `${PR} (open as **your account**) （**権限のあるアカウント** で開く）`, PR],
  ["a note is its own link's", `${LINK} (open as **ops**)\n${PR}`, PR],
  ["so is a note that hangs below it", `- ${LINK}\n  open as **ops**\n- ${PR}`, PR],
  ["but it covers a neighbour on the same host", `${PR} (open as **ops**)\n${PR}1`],
  ["a note before two links covers both", `Sign in as **ops**, then open ${PR} and ${LINK}.`],
  ["Both links", `${PR}\n${LINK}\n\n\n\nBoth links open as **ops**.`],
  ["どちらも", `${PR}\n${LINK}\n\n\n\nどちらも **経理** で開いてください。`],
  ["an unknown account reaches as far as a note", `${LINK} (account unknown)\n${PR}`, PR],
  ["a closing question reaches every link", `${LINK}\n${PR}\n\n\n\nWhich account do you use for these?`],
  ["a package and a help page are public", "https://www.npmjs.com/package/a https://slack.com/intl/ja-jp/help/a"],
  ["a tracker's workspace", "https://acme.backlog.jp/view/A-1", "https://acme.backlog.jp/view/A-1"],
  ["a help desk's own workspace", "https://support-acme.atlassian.net/b", "https://support-acme.atlassian.net/b"],
  ["using an address for something else declares nothing", `We use a@acme.com to send the reset links.\n\n\n${PR}`, PR],
  ["using an address for the links does", `Use a@acme.com for all the links below.\n\n\n${PR}`],
  ["not finding a bug is not not knowing the account", `I could not find the bug in the login flow: ${PR}`, PR],
  ["a URL's own question mark asks nothing", `See which service account is bound at ${LINK}?a=b`, `${LINK}?a=b`],
  ["a column about accounting names no account", `| URL | Accounting period |\n|-|-|\n| ${LINK} | March |`, LINK],
  ["a column of accounts names each", `| URL | Account |\n|-|-|\n| ${LINK} | ops |\n| ${PR} | |`, PR],
  ["a published document is exempt", "https://docs.google.com/document/d/e/2PA/pub"],
  ["a description that holds a handle names an account", `${PR} (open as **the acme-dev account**)`],
  ["a note may stand before the second link", `${LINK} (account unknown), then sign in as **ops** at ${PR}`],
  ["a note that hangs below two links covers both", `- ${LINK} and ${PR}\n  open as **ops**`],
  ["a note between two links covers both", `${LINK}\nOpen as **ops**.\n${PR}`],
  ["an indented note below no link covers the next", `Sign in first:\n  open as **ops**\n${PR}`],
  ["a declaration in a fence is none", `\`\`\`\nAll URLs below are public\n\`\`\`\n\n\n${PR}`, PR],
  ["a closing question may say that it does not know", `${PR}\n\n\n\nI don't know the account: could you tell me?`],
  ["another closing question excuses nothing", `${PR}\n\n\n\nShall I go on?`, PR],
  ["the PowerShell opener", `\`open-url-as.ps1 -Url ${LINK} -Account work\``],
  ["our own opener", `node url-account-gate.ts open --account work ${LINK}`],
  ["the escape token", `${LINK}\n[URL-ACCOUNT-OK]`],
  ["the token in code or a quotation", `${LINK} \`[URL-ACCOUNT-OK]\` 「[URL-ACCOUNT-OK]」\n> [URL-ACCOUNT-OK]`, LINK],
];

for (const [name, text, ...missing] of CASES) {
  test(`url-account: ${name}`, () => assert.deepEqual(judge(text).missing, missing));
}

const FAR = "\n\n\n\n";

test("url-account: a link that is called public passes, and the user is told", () => {
  const replies = [
    ...["public", "public repo", "no sign-in needed", "no login", "no GitHub account required", "ログイン不要", "公開"]
      .map((note) => `${OPEN} (${note})`),
    `${OPEN} （公開リポジトリなのでログインは不要です）`,
    `${OPEN} — **Public**`,
    `${OPEN} is public, so have a look.`,
    `${OPEN}\nYou don't need to sign in.`,
    `${OPEN}\nA login isn't required.`,
    `You can read ${OPEN} without logging in.`,
    `See their public repository, ${OPEN}.`,
    `${OPEN} is publicly viewable.`,
    `Anyone with the link can view ${SHEET}`,
    `${OPEN} (open to everyone)`,
    `${OPEN} は公開リポジトリで、例が載っています。`,
    `${OPEN} （パブリック）`,
    `${OPEN} は誰でも見られます。`,
    `${OPEN} はアカウントがなくても読めます。`,
    `| Link | Account |\n|-|-|\n| ${OPEN} | public |`,
    `All three repositories are public.${FAR}${OPEN}`,
    `${OPEN}\n${SHEET}${FAR}Neither needs a sign-in: both are public.`,
    `${OPEN}\n${SHEET}${FAR}いずれもログイン不要です。`,
  ];
  const isTold = (text: string) => /^(public|ログイン不要): .*https:/.test(judge(text).notice ?? "");
  assert.deepEqual(replies.filter((text) => !isTold(text)), []);
});

test("url-account: the same words in another sense excuse nothing", () => {
  const replies = [
    `${OPEN} (not public)`,
    `Paste the public key at ${OPEN}`,
    `Add your key (public key only) at ${OPEN}`,
    `Make it public at ${OPEN}`,
    `Create a public repo at ${OPEN}`,
    `If the repo is public, use ${OPEN}`,
    `${OPEN} cannot be opened without signing in.`,
    `No account was found for ${OPEN}`,
    `${OPEN} （非公開）`,
    `${OPEN} で公開リポジトリを作ります。`,
    `${OPEN} で公開鍵を登録します。`,
    `${OPEN} はログインなしでは見られません。`,
    `${OPEN} はまだ公開されていません。`,
    `All endpoints work without signing in.${FAR}${OPEN}`,
    `${SHEET} (public)\n${OPEN}`,
  ];
  assert.deepEqual(replies.filter((text) => judge(text).missing.join() !== OPEN), []);
});

test("url-account: in a retry, public reaches every link that may be, and each excuse is told with its own", () => {
  assert.deepEqual(judge("No sign-in needed.", { earlier: [`${LINK}\n${OPEN}\n${SHEET}`] }).missing, [LINK]);
  assert.deepEqual(judge(`${OPEN} (public)\n${LINK} (account unknown)`).notice!.split("\n"), [
    `account unknown: the agent does not know which account opens ${LINK}`,
    `public: the agent says that no sign-in is needed for ${OPEN}`,
  ]);
});

test("url-account: consoles, Google's apps, SharePoint, GitLab and one's own AI chats need an account", () => {
  const own = [
    "admin.a.example",
    "dashboard.a.example/x",
    "meet.google.com/a",
    "acme.sharepoint.com/x",
    "gitlab.com/a/b",
    "chatgpt.com/c/1",
  ];
  const open = [
    "console.dev",
    "console.a.example/docs/x",
    "admin.localhost",
    "about.gitlab.com",
    "claude.ai/code",
    "chatgpt.com/share/1",
  ];
  assert.deepEqual([...own, ...open].filter((place) => judge(`https://${place}`).missing.length), own);
});

test("url-account: public is said of the link, and of no neighbour", () => {
  const team = "https://vercel.com/acme";
  const ofOthers = [
    "The bucket is public.",
    "サイトはすでに公開されています。",
    "The status route needs no login.",
    "この API は認証不要です。",
    "https://vercel.com/a (public)",
  ];
  assert.deepEqual(judge(`I listed the methods. These are public.${FAR}${team}`).missing, [team]);
  const ofIt = [
    "The page is public.",
    "It's a public repo.",
    "参考にしたのは公開リポジトリです。",
    "You can open it without signing in.",
    "このページはログイン不要です。",
  ];
  assert.deepEqual([...ofOthers, ...ofIt].filter((text) => judge(`${text}\n${team}`).missing.includes(team)), ofOthers);
});

test("url-account: a repository that the session works with needs no account", () => {
  const blocks = (url: string, step: Step, settings = {}) =>
    judge(url, { record: [step], settings }).missing.length > 0;
  const push: Step = { kind: "shell", text: "git push", output: "To github.com:Acme/app.git" };
  const naming: Step[] = [push, { kind: "prompt", text: "Look at acme/app." }, { kind: "agent", text: "", output: PR }];
  const others: Step[] = [
    { kind: "shell", text: "cat README.md", output: PR },
    { kind: "note", text: `Stop hook feedback: ${PR}` },
    { kind: "reply", text: PR },
    { ...push, output: "To github.com:acme/app-docs.git" },
  ];
  assert.deepEqual([...naming, ...others].filter((step) => blocks(PR, step)), others);
  assert.equal(blocks("https://github.com/acme/app/tree/main/settings", push), false);
  assert.equal(blocks("https://github.com/acme/app/settings/keys", push), true);
  assert.equal(blocks(PR, push, { GATES_ACCOUNTS: "github.com/acme" }), true);
  const device = "https://github.com/login/device";
  assert.equal(blocks(device, { kind: "shell", text: "gh auth login", output: device }), true);
});

test("url-account: the verdict says whether the rule applied, and the escape is seen", () => {
  assert.deepEqual(judge("Hello."), { triggered: false, missing: [] });
  assert.deepEqual(judge(`${LINK} a@example.com`), { triggered: true, missing: [] });
  assert.match(judge(`${LINK} [URL-ACCOUNT-OK]`).notice!, /URL-ACCOUNT-OK/);
  assert.match(judge(`請求は ${LINK} （アカウント不明）です`).notice!, /アカウント不明.*billing/);
});

test("url-account: the reason lists the URLs and gives every way out, in the reply's language", () => {
  const [ja, en] = [judge(`請求はこちらです ${LINK}`).reason!, judge(`See ${LINK}`).reason!];
  for (const part of ["[URL-ACCOUNT]", LINK, "[URL-ACCOUNT-OK]"]) {
    assert.ok(ja.includes(part) && en.includes(part), part);
  }
  assert.match(ja, /URL （\*\*アカウント\*\* で開く）[^]*シークレットウィンドウ[^]*すべて/);
  assert.match(en, /private window[^]*URL \(account unknown\)[^]*All URLs below open as/);
  assert.deepEqual([en, judge(PR).reason!].map((reason) => reason.includes("URL (public)")), [false, true]);
});

test("url-account: a retry settles a link by naming it again, by a declaration or by a bare note", () => {
  const missing = (retry: string) => judge(retry, { earlier: [`${LINK}\n${PR}`] }).missing;
  assert.deepEqual(missing(`${LINK} (open as **ops**)`), [PR]);
  assert.deepEqual(missing("All URLs above open as **ops**"), []);
  assert.deepEqual(missing("（**ops@example.com** で開く）"), []);
  assert.deepEqual(missing("Use the account: ops@example.com"), []);
  assert.deepEqual(missing("Next for you: write to sales@example.com"), [LINK, PR]);
  assert.deepEqual(missing("Sorry."), [LINK, PR]);
  assert.deepEqual(missing("I don't know which account opens them."), []);
});

test("url-account: only a retry's words reach every link, also when it is the whole reply again", () => {
  const text = `I don't know which account this is for.${FAR}${PR}\nIt has the details.`;
  assert.deepEqual(judge("Sorry.", { earlier: [text] }).missing, [PR]);
  assert.deepEqual(judge(text, { earlier: [PR], replaces: true }).missing, []);
});

test("url-account: a reason suggests `whose` if it is told how to run it, and the map does not name the account", () => {
  const command = "node gate.mts";
  const suggests = (context: Context) => judge(PR, context).reason!.includes("whose");
  assert.match(judge(PR, { command }).reason!, /node gate\.mts whose URL/);
  assert.deepEqual([suggests({}), suggests({ command, settings: { GATES_ACCOUNTS: "github.com=me" } })], [
    false,
    false,
  ]);
});

const MAP = "github.com=public, github.com/Acme/=dev@example.com，wiki.example.com、localhost:8080/x, x.com=a | b";
const MAPPED: [string, string, ...string[]][] = [
  ["a public place needs none", "https://github.com/nodejs/node/blob/main/settings/a.js"],
  ["but for its settings", "https://github.com/nodejs/node/settings", "https://github.com/nodejs/node/settings"],
  ["the longest place wins", PR, PR],
  ["a path is matched in whole segments", "https://github.com/acme-labs/app"],
  ["a bare place needs some account", "https://a.wiki.example.com/x", "https://a.wiki.example.com/x"],
  ["a place wins over the never list", "http://localhost:8080/x http://localhost:3000/x", "http://localhost:8080/x"],
  ["the right account passes", `${PR} (open as **DEV@example.com**)`],
  ["the right account in italics passes", `${PR} _dev@example.com_`],
  ["either of two accounts passes", "https://x.com/1 (open as **a**)\nhttps://x.com/2 (open as **b**)"],
  ["a third does not", "https://x.com/1 (open as **c**)", "https://x.com/1"],
  ["unknown is no excuse where the map names the account", `${PR} (account unknown)`, PR],
  ["nor is public", `${PR} (public)`, PR],
  ["another account blocks", `${PR} (open as **me@example.com**)`, PR],
  ["the right account next door does not excuse a wrong one", `${PR} me@example.com\ndev@example.com`, PR],
  ["the right declaration passes", `All URLs below open as dev@example.com\n\n\n\n${PR}`],
  [
    "the right declaration passes beside another link's note",
    `All URLs open as dev@example.com\n\n\n\n${PR}\n${LINK} a@example.com`,
  ],
  ["a wrong note outweighs the right declaration", `All URLs open as dev@example.com${FAR}${PR} me@example.com`, PR],
  ["a bold name in a column", `| URL | Account |\n|-|-|\n| https://x.com/1 | **a** (private window) |`],
  ["another declaration blocks", `All URLs below open as me@example.com\n\n\n\n${PR} ${LINK}`, PR],
];

for (const [name, text, ...missing] of MAPPED) {
  test(`GATES_ACCOUNTS: ${name}`, () => {
    assert.deepEqual(judge(text, { settings: { GATES_ACCOUNTS: MAP } }).missing, missing);
  });
}

test("GATES_ACCOUNTS: settings are public on a site of one's own, or where the place itself says so", () => {
  const settings = { GATES_ACCOUNTS: "demo.example=public,github.com/a/b/settings=public,vercel.com=ops" };
  const text =
    "https://demo.example/settings https://github.com/a/b/settings https://vercel.com/a/settings a@example.com";
  assert.deepEqual(judge(text, { settings }).missing, ["https://vercel.com/a/settings"]);
});

test("GATES_ACCOUNTS: the reason names the account, and a malformed entry is passed over", () => {
  const settings = { GATES_ACCOUNTS: `github.com=,not a host,${MAP}` };
  assert.match(judge(PR, { settings }).reason!, /pull\/7 \(must be dev@example.com\)/);
});

test("GATES_ACCOUNTS: a place holds with or without www.", () => {
  for (const GATES_ACCOUNTS of ["www.shop.example=ops", "shop.example=ops"]) {
    const links = ["https://shop.example/a", "https://www.shop.example/a"];
    assert.deepEqual(judge(links.join(" "), { settings: { GATES_ACCOUNTS } }).missing, links);
  }
});

for (const account of ["経理アカウント", "team account", "default", "edge", "_svc", "git@example.com"]) {
  test(`GATES_ACCOUNTS: "${account}" is an account because the map says so`, () => {
    const settings = { GATES_ACCOUNTS: `github.com=${account}` };
    assert.ok(judge(PR, { settings }).reason!.includes(`(must be ${account})`));
    const obeying = [
      `${PR} (open as **${account}**)`,
      `${PR} （**${account}** で開く）`,
      `All URLs below open as **${account}**\n\n\n\n${PR}`,
    ];
    assert.deepEqual(obeying.flatMap((reply) => judge(reply, { settings }).missing), []);
    assert.deepEqual(judge(`${PR} (open as **your account**)`, { settings }).missing, [PR]);
  });
}

test("url-account: a long list is cut short in the reason, but not in missing", () => {
  const { missing, reason } = judge(Array.from({ length: 13 }, (_, n) => `${PR}${n}`).join(" "));
  assert.deepEqual([missing.length, reason!.includes("and 3 more")], [13, true]);
});

test("url-account: the reason says why a note that was given is not enough", () => {
  const { reason } = judge("Open it with your own account.", { earlier: [LINK] });
  assert.match(reason!, /"your own account" is a description, not an account name/);
  assert.doesNotMatch(judge(`Open ${LINK} with your acme-dev account.`).reason!, /description/);
  assert.match(judge(`${LINK} (public)`).reason!, /is never public/);
  assert.doesNotMatch(judge(LINK).reason!, /description|never public/);
});

test("url-account: the session's own repository needs no account on a self-hosted server either", () => {
  const url = "https://github.example.com/acme/account/pull/7";
  const record: Step[] = [{ kind: "shell", text: "gh pr create", output: url, status: "ok" }];
  assert.deepEqual(judge(url, { record }).missing, []);
  assert.deepEqual(judge(url).missing, [url]);
  const settings = "https://github.example.com/acme/account/settings";
  assert.deepEqual(judge(settings, { record }).missing, [settings]);
});
