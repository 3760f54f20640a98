import { defineConfig } from "vitest/config";

export default defineConfig({
  build: { target: "safari16" },
  test: { environment: "happy-dom" },
});
