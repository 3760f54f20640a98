// Builds what the browser tests run, and imports their two real models once.

import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";

export const root = resolve(import.meta.dirname, "../..");
export const work = join(root, "build/work/browser");
export const executable = join(work, "sluice");
export const checkpoint = (name: string) => join(root, "build/work/checkpoints", name);
export const tiny = (type: string) => join(root, "engine/testdata/models", type);

export default function setUp(): void {
  execFileSync("go", ["build", "-o", executable, "./app/cli"], { cwd: root });
  execFileSync("go", ["build", "-o", join(work, "harness"), "./app/internal/window/harness"], { cwd: root });
  for (const name of ["granite", "smollm2"]) {
    if (existsSync(join(work, "models", name))) continue;
    execFileSync(executable, ["import", checkpoint(name)], { env: { ...process.env, SLUICE_HOME: work } });
  }
}
