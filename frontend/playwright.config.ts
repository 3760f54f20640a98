import { defineConfig } from "@playwright/test";
import { execFileSync } from "node:child_process";

const browser =
  process.platform === "darwin"
    ? { channel: "chrome" }
    : { executablePath: execFileSync("sh", ["-c", "command -v chromium"]).toString().trim() };

export default defineConfig({
  testDir: "browser",
  globalSetup: "./browser/setup.ts",
  outputDir: "../build/work/browser/results",
  reporter: "list",
  workers: 1,
  // A real model runs, perhaps on a busy machine.
  timeout: 240_000,
  expect: { timeout: 60_000 },
  use: { viewport: { width: 1000, height: 700 }, actionTimeout: 60_000, launchOptions: browser },
  projects: [
    { name: "test", testMatch: "*.spec.ts" },
    { name: "bench", testMatch: "*.bench.ts" },
  ],
});
