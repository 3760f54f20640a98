import { expect, test, vi } from "vitest";
import { wailsBridge } from "./wails";

test("a link is spelled so that Wails will open it", () => {
  const BrowserOpenURL = vi.fn();
  vi.stubGlobal("runtime", { BrowserOpenURL });
  wailsBridge.openURL("https://example.com/~a/Go_(game)?q=1&r=%20#top");
  expect(BrowserOpenURL).toHaveBeenCalledWith("https://example.com/%7Ea/Go_%28game%29?q=1&r=%20#top");
});
