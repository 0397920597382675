/** Runs that many turns hold. */
import { sh } from "./steps.ts";

export const PASS = sh("npm test", "Tests: 14 passed, 14 total");
export const FAIL = sh("npm test", "● adds\nTest Suites: 1 failed\nTests: 2 failed, 12 passed, 14 total", "failed");
export const ONE_FILE = sh("npx jest src/a.test.ts", "Tests: 3 passed, 3 total");
export const RED_SCRIPT = sh("./ci/verify", "VERIFY: RED", "failed");
export const GREEN_CI = sh("gh pr checks", "ci\tpass\t1m");
export const RED_CI = sh("gh pr checks", "ci\tfail\t1m", "failed");
