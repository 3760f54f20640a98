// Builds what the browser tests run, and imports their real models once.

import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { copyCheckpoint, endless, onOneDay } from "./copies";

export const root = resolve(import.meta.dirname, "../..");
export const work = join(root, "build/work/browser");
export const executable = join(work, "sluice");
export const checkpoint = (name: string) => join(root, "build/work/checkpoints", name);
export const changedCheckpoint = (name: RealModel) => join(work, "checkpoints", name);
export const tiny = (type: string) => join(root, "engine/testdata/models", type);

/** A test that acts in mid-reply takes the endless one, which is Granite too. */
const models = {
  granite: { source: "granite", changes: [onOneDay] },
  endless: { source: "granite", changes: [onOneDay, endless] },
  smollm2: { source: "smollm2", changes: [] },
};
export type RealModel = keyof typeof models;

export default function setUp(): void {
  execFileSync("go", ["build", "-o", executable, "./app/cli"], { cwd: root });
  execFileSync("go", ["build", "-o", join(work, "harness"), "./app/internal/window/harness"], { cwd: root });
  for (const [name, { source, changes }] of Object.entries(models)) {
    const folder = copyCheckpoint(checkpoint(source), changedCheckpoint(name as RealModel), ...changes);
    if (existsSync(join(work, "models", name))) continue;
    execFileSync(executable, ["import", folder], { env: { ...process.env, SLUICE_HOME: work } });
  }
}
