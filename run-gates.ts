#!/usr/bin/env node
/**
 * stop-gates: runs every gate as one Stop hook, so that the agent hears all of a reply's faults in one block.
 *
 * Keep this file beside the gates, with a package.json that says `"type": "module"`. Then:
 *
 *   node run-gates.ts install    registers it and proves that it fires
 *   node run-gates.ts --help     lists the commands and settings; GATES_OFF=1 switches everything off
 *
 * To add a gate, import it and put it in the list. Every gate carries the same `main`, so any one of them serves.
 */
import { gate as urlAccount } from "./url-account-gate.ts";
import { gate as footer } from "./footer-gate.ts";
import { gate as doneClaim } from "./done-claim-gate.ts";
import { type Gate, isEntry, main } from "./url-account-gate.ts";

export const gates: Gate[] = [
  urlAccount,
  footer,
  doneClaim,
];

if (isEntry(import.meta)) main(gates, import.meta);
