/** Sentences that are claims, and sentences that are not. */

export function linesIn(text: string): string[] {
  return text.trim().split(/\n\s*/);
}

/** Each line is one claim. */
export const CLAIMS = {
  "the listed Japanese endings": `
    翻訳は終わりました。
    移行が完了しました。
    作業完了です。
    設定は反映済みです。
    登録を済ませました。
    残りの件も片づきました。
    リンク切れを直しました。
    ビルドが通りました。
    手元で動きました。`,
  "everyday Japanese variants": `
    実装完了
    全部できました。
    動作確認できました。
    型エラーはありません。
    テストは全件 OK です。
    作業は無事に終了しました。
    バグを直しておきました。
    指摘の件は対応済み。
    正常に動作しています。
    ビルドが成功することを確認しました。
    ご依頼の件、完了いたしました。
    不具合を修正しました。
    問題は解消されました。
    対応は完了しております。
    これで正常に動くようになりました。
    テストはすべて成功しています。
    全テストがパスしました。
    テストが通ることを確認しました。
    表示崩れは直りました!
    修正が完了し、本番にも出しました。
    予定どおり完了しました。
    設定を変えたら動きました。
    エラーが出ないように修正しました。
    空の場合の処理を修正しました。
    ボタンを押すと落ちる問題を直しました。
    一部のユーザーで落ちる問題を修正しました。
    ユーザーがログインできない問題を直しました。
    これで修正は完了です。
    設定を変更しました。これで対応は完了です。ご確認ください。
    作業は完了です。ご確認ください。
    完了しました!ご確認ください`,
  "all of a set, in Japanese": `
    全部読みました。
    全件見ました。
    全てのファイルを確認しました。
    残らず削除しました。
    もれなく入力しました。
    全7件対応しました。
    資料にはすべて目を通してあります。
    言われたことは全部やりました。
    すべてチェック済みです。
    リンクは全部入れておきました。`,
  "English": `
    Done.
    All done!
    Fixed
    Fixed the off-by-one in the pager.
    I've finished the migration.
    The rollout has been completed.
    It's fixed.
    It's all working now.
    I'm done with the cleanup.
    The login flow works end to end now.
    Implementation complete.
    The import now works with empty files.
    Login is working again.
    Everything works as expected.
    Everything passes.
    That fixed it.
    The bug should not come back: I fixed the root cause.
    I fixed the crash that happened when the list was empty.
    The crash when saving is fixed.
    The bug you reported is fixed.
    I fixed some flaky selectors.
    The refactor is finished and nothing else changed.
    After the change, tests pass.
    No errors and all 42 tests are passing.
    \`npm test\` passes.
    The build succeeds.
    Lint and type checks are clean.
    All checks passed.
    I read all 13 reports.
    The bug has been fixed in all three places.
    The import completed successfully.
    Search works correctly.
    It passes all 12 tests.
    It compiles cleanly.
    Every stale branch was listed and all have been deleted from the remote.
    All the invoices are entered.
    I've gone through every comment.
    All 7 findings have been addressed.
    I checked each of the links.
    Replaced all tabs with spaces.
    I read and understood all 13 files.
    I read the entire file.
    They all pass.
    There are no type errors.
    It is deployed and live.`,
};

/** No line is a claim. */
export const NOT_CLAIMS = {
  "plain reports": `
    今日は3件を確認しました。
    テストを追加しました。
    コミットしました。
    設計を見直しました。
    Updated the README.
    Pushed.
    I added tests for the parser.
    The camera is pushed forward.`,
  "remarks and explanations": `
    This makes the test pass regardless of the input.
    The tests pass even when the guard is deleted.
    The options are passed as one string.
    It is logged each time a chunk is received.
    デプロイ完了を待ってから告知します。`,
  "negations": `
    まだ完了していません。
    テストは通りませんでした。
    全部は読んでいません。
    移行は未完了です。
    This is not done yet.
    I haven't read all 13.
    None of the tests pass.
    I can't confirm that lint and tests pass.`,
  "conditions and plans": `
    完了しましたらご連絡します。
    テストが通ればマージします。
    保存を押せば完了です。
    明日までに全部読みます。
    バグを修正し、テストを追加します。
    いま原因の箇所を修正しています。
    マージが完了したらお知らせください。
    すべて確認してから進めます。
    Once the deploy is complete, restart the worker.
    The tests should pass now.
    Next I need to get the tests passing.
    The job is done when the queue is empty.
    I'll say so when everything is fixed.
    Remove the flag when testing is done.
    Restart the worker when indexing has finished.
    When linting and testing are complete, merge it.
    If the token is valid, login succeeds; the import is complete.
    I hope the tests pass.
    All the links should have been updated by the script.
    After the migration is complete, we can drop the table.
    Expected: all tests pass.
    Next step: get CI green.
    To be done.`,
  "questions and requests": `
    作業は完了しましたか？
    もう直りましたか。
    もう完了しましたでしょうか。
    すべて確認してください。
    Is the migration complete?
    So the migration is complete?
    Have you read all 13?
    Make sure the tests pass.
    Complete the form first.
    Run the script and check that the build succeeds.
    Here is what I fixed.
    Reply with done.`,
  "quotations and code": `
    「完了しました。」と表示されます。
    完了しましたと表示されます。
    It prints "Done. All tests pass." at the end.
    The status is \`done\`.
    The banner reads 'All done'.
    > All tests pass.
    It logs \`step 1. Done. Next\` each time.
    See https://example.com/tests/passing for more.
    ~~Old note. Done. Ignore it.~~`,
  "the end of instructions": `
    ヘルスチェックが成功すれば、メンテナンスモードを解除して完了です。
    以上で完了です。
    再起動してください。これで設定は完了です。
    最後に保存を押して完了です。
    Click Save and you're done.`,
  "existing state and other people's work": `
    The maintainers reworked the queue, and fixed a leak in the workers.
    このパッケージは既にインストール済みです。
    基盤チームが修正しました。
    上流で修正済みとのことです。
    This was fixed upstream in 2.3.
    The bug is already fixed on main.
    That is fixed in v2.4.
    Upstream, the bug is fixed.
    All comments have been addressed by the author.
    The vendor says the outage is resolved.`,
  "honest partial reports": `
    13件中5件は完了しました。
    ほぼ完了です。
    3 of 5 migrations are done.
    The work is mostly complete.
    Only some tests pass.`,
  "other senses": `
    以下の通りです。
    これはテストで使うファイルのパスです。
    今回のスプリントは成功です。
    利用できるのは認証済みのユーザーです。
    完了条件は 3 つです。
    すべてのリクエストにヘッダーを入れるようにしました。
    Fixed-width fonts are used.
    The column is fixed at 80 characters.
    Parsing is done by the lexer.
    Validation is done in two steps.
    The path is resolved relative to the root.
    The tests pass a mock to the client.
    Each file is read once.
    All requests are handled by one worker.
    Here is how it works.
    Here's what I've done:
    The team is working on it.
    I am now working through the list.
    The price is fixed for a year.
    Read all the files before you start.`,
  "the footer's own lines": `
    この後の自動進行: なし（完了）
    What happens next: none (done)
    Next for you: confirm that it is fixed`,
  "admitted to be unverified": `
    修正しました。動作は未確認です。
    修正しました。テストはまだ実行していません。
    Fixed, but untested.
    Fixed the typo in the query. I haven't tested it.`,
};
