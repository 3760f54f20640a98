// How a 500-message chat opens, scrolls and streams: the gaps between frames, of which 16.7 ms is the least.

import type { Page } from "@playwright/test";
import { test } from "./sluice";

const answer = (at: number) =>
  `## Answer ${at}\n\n${"A sluice is a channel with a **gate** that controls the flow. ".repeat(5)}\n\n- one\n- two, at $v = \\sqrt{2gh}$\n\n` +
  "```python\ndef flow(area, speed):\n    return area * speed  # cubic metres a second\n```\n\n| gate | flow |\n|---|---|\n| open | 12 |";

/** Times frames until the reply has ended, or until scrolling by a step each frame has reached an end. */
function frames(page: Page, step: number): Promise<number[]> {
  return page.getByRole("log").evaluate(async (log, step) => {
    const frame = () => new Promise(requestAnimationFrame);
    const done = () =>
      step === 0
        ? !log.querySelector("[aria-busy=true]")
        : step < 0
          ? log.scrollTop === 0
          : log.scrollTop + log.clientHeight > log.scrollHeight - 1;
    const gaps = [];
    for (let last = await frame(); !done();) {
      log.scrollTop += step;
      const now = await frame();
      gaps.push(now - last);
      last = now;
    }
    return gaps;
  }, step);
}

function report(what: string, gaps: number[]): void {
  const at = (share: number) =>
    gaps.toSorted((a, b) => a - b)[Math.floor(share * (gaps.length - 1))]?.toFixed(1) ?? "unavailable";
  console.log(`| ${what} | ${gaps.length} | ${at(0.5)} | ${at(0.95)} | ${at(0.99)} | ${at(1)} |`);
}

test("a 500-message chat", async ({ sluice, page }) => {
  sluice.seed({
    title: "Long",
    turns: Array.from({ length: 500 }, (_, at) => (at % 2 ? answer(at) : `Question ${at}?`)),
  });
  sluice.env.GOMAXPROCS = "1"; // one thread for the model, as a GPU would leave the processor free
  await sluice.start("granite");
  await sluice.call("Models.SetBudget", 400 << 20);
  const began = performance.now();
  await sluice.button("Long").click();
  await sluice.reply.waitFor();
  console.log(
    `It opened in ${(performance.now() - began).toFixed(0)} ms.\n\n| | frames | median, ms | p95 | p99 | longest |\n|---|---|---|---|---|---|`,
  );
  report("scrolling back, drawing as it goes", await frames(page, -80));
  report("scrolling down, all drawn", await frames(page, 80));

  await sluice.configure({ "Most tokens": "200" });
  await sluice.send("Write a Python class for a queue, and explain it at length.");
  await sluice.replacingReply(() => sluice.button("Leave out the oldest messages").click());
  await sluice.reply.locator(".markdown").waitFor();
  report("streaming, all drawn", await frames(page, 0));
});
