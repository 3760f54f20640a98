import { defineConfig } from "vitest/config";

export default defineConfig({
  // The page is read from the executable, so one large script costs nothing. Its policy allows no data: fonts.
  build: { target: "safari16.4", chunkSizeWarningLimit: 1000, assetsInlineLimit: 0 },
  test: { include: ["src/**/*.test.ts"] },
});
