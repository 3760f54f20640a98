// Copies of real checkpoints, changed so that a test depends neither on the day nor on the machine's speed.

import { mkdirSync, readdirSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Changes the text of one of the JSON files around the weights. */
export type Change = (text: string) => string;

/** Granite's own system prompt has today's date, and with it every reply would change daily. */
export const onOneDay: Change = (text) => text.replace(/strftime_now\([^)]*\)/g, "'March 04, 2025'");

/** With no token that ends it, a reply goes on until it is stopped or the context is full. */
export const endless: Change = (text) =>
  JSON.stringify({ ...(JSON.parse(text) as object), eos_token: undefined, eos_token_id: undefined });

/** Fills a folder with the changed files, and links to the rest. */
export function copyCheckpoint(source: string, folder: string, ...changes: Change[]): string {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(source)) {
    const [from, to] = [realpathSync(join(source, name)), join(folder, name)];
    if (/(config|special_tokens_map)\.json$/.test(name)) {
      const changed = changes.reduce((text, change) => change(text), readFileSync(from, "utf8"));
      writeFileSync(to, changed);
    } else symlinkSync(from, to);
  }
  return folder;
}
