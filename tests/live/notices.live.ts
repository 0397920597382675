/** A notice on the screens of Codex and Copilot. claude.live.ts has Claude Code's. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { HOSTS } from "./hosts.ts";
import { onScreen } from "./screen.ts";

const WRITE = `cat > cart.ts <<'EOF'\n${Array.from({ length: 25 }, (_, n) => `total(${n});`).join("\n")}\nEOF`;

for (const host of ["codex", "copilot"]) {
  test(`${host}, on screen: a reply that is silent about unrun code passes, and the user is told`, async (t) => {
    const script = [HOSTS[host]!.shell(WRITE), "The cart now applies the discount."];
    const { screen, blocks } = await onScreen(t, script, "stop-gates: ", undefined, host);
    assert.deepEqual(blocks(), []);
    assert.match(screen, /stop-gates: 25 lines of cart\.ts were edited, and nothing ran since\./);
  });
}
