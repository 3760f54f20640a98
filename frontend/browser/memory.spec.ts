import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Report } from "../src/bridge";
import { root } from "./setup";
import { compact, expect, letters, type Sluice, test } from "./sluice";

const [MiB, GiB] = [2 ** 20, 2 ** 30];
const passage = readFileSync(join(root, "build/bench/texts/prose.txt"), "utf8");

/** Makes the machine one of 8 GiB, where the balanced guard leaves 1 GiB free and so has this room for the model. */
const leaveRoom = (sluice: Sluice, room: number) =>
  sluice.pretend({ Total: 8 * GiB, Others: 7 * GiB - room, Swap: 200 * MiB });
const region = (sluice: Sluice, name: string) => sluice.page.getByRole("region", { name, exact: true });
const gaugeButton = (sluice: Sluice) => sluice.button(/^Memory: /);
const menuBar = (sluice: Sluice) => () => sluice.asked("Summarize").at(-1);

async function enter(sluice: Sluice, name: RegExp, value: string): Promise<void> {
  await sluice.page.getByRole("spinbutton", { name }).fill(value);
  await sluice.page.keyboard.press("Enter");
}

test("the guard gives way step by step and comes back, and the reply goes on with the same words", async ({
  sluice,
  page,
}) => {
  await leaveRoom(sluice, 3 * GiB);
  await sluice.start("endless");
  await sluice.call("Memory.SetBudget", GiB);
  await sluice.startStory();
  await gaugeButton(sluice).click();
  await expect(region(sluice, "Experts in memory")).toContainText("768 of 768 experts (100%)");
  await expect(page.getByRole("img", { name: "Hit rate 100%" })).toBeVisible();

  await leaveRoom(sluice, 560 * MiB);
  await expect(region(sluice, "Now")).toContainText("Giving way");
  await expect(region(sluice, "What the guard did")).toContainText(
    /Other programs are taking memory.* of expert slots/,
  );
  await expect(region(sluice, "Experts in memory")).toContainText(/\d+ of 768 experts \(\d\d%\)/);
  await expect(region(sluice, "The guard’s arithmetic")).toContainText(
    /held \+ .+ available - 1.0 GiB left free = 5\d\d/,
  );
  await expect(page.getByRole("img", { name: /^Hit rate between \d+% and 100%/ })).toBeVisible();
  await expect(
    page.getByRole("img", { name: /^Held between .+, Limit between \d+ MiB and 1 GiB, Budget 1 GiB/ }),
  ).toBeVisible();
  await expect.poll(menuBar(sluice)).toMatchObject({ Guard: "yielding", Working: true });

  await page.keyboard.press("Escape");
  await leaveRoom(sluice, 200 * MiB);
  await expect(sluice.reply.getByRole("status")).toContainText(
    /Paused for other apps.*needs \d+ MiB.*could spare only \d+ MiB/,
  );
  await expect.poll(() => sluice.asked("Summarize")).toContainEqual(expect.objectContaining({ Guard: "paused" }));
  await leaveRoom(sluice, -900 * MiB);
  await expect(sluice.button(/^Memory: Unloaded/)).toBeVisible();
  await expect.poll(menuBar(sluice)).toMatchObject({ Guard: "unloaded" });
  await sluice.inspect("paused");
  const before = await sluice.reply.locator(".markdown").innerText();

  await leaveRoom(sluice, 3 * GiB);
  await expect(sluice.reply.getByRole("status")).toBeHidden();
  await expect.poll(async () => (await sluice.reply.innerText()).length).toBeGreaterThan(before.length + 60);
  await expect.poll(menuBar(sluice)).toMatchObject({ Guard: "watching" });
  await sluice.button("Stop").click();
  const disturbed = await sluice.answered();
  await gaugeButton(sluice).click();
  await expect(region(sluice, "What the guard did").getByRole("listitem")).toContainText([
    /room again/,
    /unloaded/,
    /paused/,
    /gave up/,
  ]);
  await sluice.inspectToTheEnd("guard");

  await page.keyboard.press("Escape");
  await sluice.replacingReply(() => sluice.button("Regenerate").click());
  await expect
    .poll(async () => letters(await sluice.reply.innerText()), { timeout: 120_000 })
    .toContain(letters(disturbed));
});

test("a paused reply can be stopped, and keeps its text", async ({ sluice }) => {
  await leaveRoom(sluice, 3 * GiB);
  await sluice.start("endless");
  await sluice.startStory();
  await leaveRoom(sluice, 200 * MiB);
  await sluice.button("Stop the reply").click();
  expect(await sluice.answered()).toMatch(/\w+ \w+/);
  await expect(sluice.reply).toContainText("Stopped");
  await expect(sluice.reply.getByRole("status")).toBeHidden();
  await expect(sluice.field).toBeFocused();

  await leaveRoom(sluice, -900 * MiB);
  await expect.poll(menuBar(sluice)).toMatchObject({ Guard: "unloaded", Resting: "endless", Loaded: "" });
  await leaveRoom(sluice, 3 * GiB);
  await sluice.configure({ "Most tokens": "8" });
  expect(await sluice.ask("Say hello.")).not.toBe("");
  await expect.poll(menuBar(sluice)).toMatchObject({ Guard: "watching", Loaded: "endless" });
});

test("the slider acts in mid-reply with no reload, and one that is too low says so", async ({ sluice, page }) => {
  await sluice.start("endless");
  await sluice.startStory();
  const worker = sluice.workers();
  await page.keyboard.press("ControlOrMeta+b");
  await expect(page.getByRole("group", { name: "Memory" })).toBeFocused();
  await page.getByRole("slider").fill("14");
  await expect(region(sluice, "Limits")).toContainText(/448 MiB.*\d+% of its experts in memory/);
  await expect(region(sluice, "Now")).toContainText(/Dense weights1[23]\d MiBExperts[12]\d\d MiB/);
  await expect(region(sluice, "What the guard did")).toContainText("The budget is now 448");
  await expect(page.getByRole("img", { name: /^Hit rate (between )?\d\d%/ })).toBeVisible();
  await sluice.inspect("memory");
  await page.getByRole("checkbox", { name: "Automatic" }).click();
  await expect(region(sluice, "Now")).toContainText(/Experts6\d\d MiB/);
  expect(sluice.workers()).toEqual(expect.arrayContaining(worker.slice(0, 1)));
  await page.keyboard.press("ControlOrMeta+.");

  await page.getByRole("slider").press("Home");
  await expect(region(sluice, "Limits")).toContainText(/128 MiB.*Does not fit: it needs \d+ MiB/);
  await expect(region(sluice, "What the guard did")).toContainText(/is needed, so Sluice unloaded the model/);
  await page.keyboard.press("Escape");
  await expect(sluice.reply).toContainText("Stopped");
  await sluice.call("App.Load", "endless");
  await expect(page.getByRole("alert")).toContainText("too small");
  await sluice.inspect("too-small");
  await sluice.button("Change the budget…").click();
  await page.getByRole("slider").fill("13");
  await expect(sluice.button(/^Memory: Model [34]\d\d MiB/)).toBeVisible();
  await expect(page.getByRole("alert")).toBeHidden();
});

test("presets and one's own figures are kept, and a bad figure is refused", async ({ sluice, page }) => {
  await leaveRoom(sluice, 3 * GiB);
  await sluice.start("smollm2");
  await sluice.call("App.Open", "memory");
  const [free, swap] = [page.getByLabel("Leave free"), page.getByLabel("Added swap")];
  await expect(page.getByRole("radio", { name: "Balanced" })).toBeChecked();
  await expect(free).toHaveValue("1");
  await expect(swap).toHaveValue("0");
  await sluice.inspectToTheEnd("no-model");
  await page.getByRole("slider").fill("24");
  await expect(page.getByRole("slider")).toHaveAttribute("aria-valuetext", "1 GiB");
  await expect(region(sluice, "The guard’s arithmetic")).toContainText("Budget1.0 GiB");
  await page.getByRole("radio", { name: "Balanced" }).press("ArrowLeft");
  await expect(page.getByRole("slider")).toHaveAttribute("aria-valuetext", "4 GiB");
  await expect(free).toHaveValue("2");

  await enter(sluice, /Added swap/, "0.25");
  await expect(page.getByRole("radio", { name: "Custom" })).toBeChecked();
  for (const bad of ["-1", "9", ""]) {
    await enter(sluice, /Leave free/, bad);
    await expect(page.getByRole("alert")).toContainText("from 0 to 8 GiB");
    await expect(free).toHaveValue("2");
    await sluice.button("Dismiss").click();
  }
  await page.getByLabel("Unload when idle").selectOption("Never");
  await expect(region(sluice, "The guard’s arithmetic")).toContainText("leaves 2.0 GiB free, and allows 256");
  expect(JSON.parse(readFileSync(join(sluice.home, "settings.json"), "utf8"))).toMatchObject({
    guard: "custom",
    budget: 0,
    leave_free: 2 * GiB,
    swap_allowed: 256 * MiB,
    idle_minutes: 0,
  });
});

test("what cannot be measured reads unavailable, and the budget can still be set", async ({ sluice, page }) => {
  await sluice.pretend({ Total: 8 * GiB, Others: GiB });
  await sluice.start("smollm2");
  await sluice.button(/Swap unavailable$/).click();
  await expect(region(sluice, "Now")).toContainText("Swap in useunavailable");
  await sluice.pretend({ Broken: true });
  await expect(sluice.button("Memory: Memory unavailable")).toBeVisible();
  await expect(region(sluice, "Now")).toContainText("Unavailable. Memory cannot be measured");
  await expect(page.getByRole("figure", { name: "Memory" })).toContainText("Held –");
  await page.getByRole("slider").fill("24");
  await expect.poll(() => sluice.call("Shell.State")).toMatchObject({ settings: { budget: GiB } });
  await sluice.inspect("unmeasured");
  await page.keyboard.press("Escape");
  await sluice.configure({ "Most tokens": "8" });
  expect(await sluice.ask("Say hello.")).not.toBe("");
});

test("cached prefixes are reused after a restart, and can be cleared and kept off the disk", async ({
  sluice,
  page,
}) => {
  const askAfterRestart = async () => {
    await sluice.restart();
    await sluice.configure({ "Most tokens": "8", Temperature: "0" });
    return sluice.ask(passage);
  };
  const onDisk = async () => ((await sluice.call("Memory.Report")) as Report).prefix_bytes;
  await sluice.start("smollm2");
  const answer = await askAfterRestart();
  await expect(sluice.reply).not.toContainText("reused");
  expect(await askAfterRestart()).toBe(answer);
  await expect(sluice.reply).toContainText(/\d\d\d tokens reused/);

  await gaugeButton(sluice).click();
  await expect(region(sluice, "Cached prefixes")).toContainText(/In use: \d\d MiB/);
  await enter(sluice, /Size cap/, "0.5");
  await expect.poll(() => sluice.call("Shell.State")).toMatchObject({ settings: { prefix_cache: 512 * MiB } });
  await page.getByRole("switch", { name: "Keep on disk" }).click();
  await expect(page.getByLabel("Size cap")).toBeHidden();
  await sluice.button("Clear the cached prefixes").press("Enter"); // the page above it may still be moving
  await expect(region(sluice, "Cached prefixes")).toContainText(/In use: (0 MiB|\d+ KiB)/);
  expect(await askAfterRestart()).toBe(answer);
  await expect(sluice.reply).not.toContainText("reused");
  await sluice.restart();
  expect(await onDisk()).toBeLessThan(MiB);
});

test("bounded KV is off at first, and marked as lossy wherever it is on", async ({ sluice, page }) => {
  await sluice.start("smollm2");
  await expect(sluice.button(/^Lossy/)).toBeHidden();
  await gaugeButton(sluice).click();
  await page.getByRole("switch", { name: /Endless chats Lossy/ }).click();
  await enter(sluice, /Window/, "8");
  await expect(page.getByRole("alert")).toContainText("whole number from 16");
  await sluice.button("Dismiss").click();
  await enter(sluice, /Window/, "124");
  await sluice.inspect("bounded");
  await page.keyboard.press("Escape");
  const meter = page.getByRole("meter", { name: "Context" });
  await expect(meter).toHaveText("0 of 128 tokens");
  await sluice.configure({ "Most tokens": "24" });
  await sluice.ask(passage);
  await expect(meter).toHaveText(/^keeps 128 of [\d,]+ tokens$/);
  await expect(sluice.reply).toContainText("lossy");
  await sluice.inspect("lossy");

  await sluice.button("Lossy: the model keeps only the first 4 and the latest 124 tokens").click();
  await page.getByRole("switch", { name: /Endless chats/ }).click();
  await page.keyboard.press("Escape");
  await expect(sluice.button(/^Lossy/)).toBeHidden();
  await sluice.ask("Thanks.");
  await expect(sluice.reply).not.toContainText("lossy");
  await expect(meter).toHaveText(/ of 8,192 tokens$/);
});

test("the report is read only while its page is shown, and nothing while the window is hidden", async ({
  sluice,
  page,
}) => {
  await page.clock.install();
  await sluice.start("smollm2");
  const readsInAMinute = async () => {
    await page.evaluate("callGo('Shell.State', [])"); // earlier calls have arrived by then
    sluice.called.length = 0;
    for (let second = 0; second < 60; second++) await page.clock.runFor(1000);
    return new Set(sluice.called);
  };
  const setHidden = (value: boolean) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  expect(await readsInAMinute()).toEqual(new Set(["Memory.Gauge"]));
  await gaugeButton(sluice).click();
  expect(await readsInAMinute()).toContain("Memory.Report");
  await setHidden(true);
  expect(await readsInAMinute()).toEqual(new Set());
  await setHidden(false);
  expect(await readsInAMinute()).toContain("Memory.Report");
});

test("the map shows each of 48 layers of 512 experts", async ({ sluice, page }) => {
  // No model of that size is at hand, so the layers stand in the real report.
  const layers = Array.from({ length: 48 }, (_, layer) => ({
    experts: 512,
    resident: Array.from({ length: 512 }, (_, expert) => Number((expert * expert + layer * 37) % 509 < 4 * layer)).join(
      "",
    ),
  }));
  const call = sluice.call.bind(sluice);
  sluice.call = async (name, ...args) =>
    name === "Memory.Report" ? { ...((await call(name)) as Report), layers } : call(name, ...args);
  await page.setViewportSize(compact);
  await sluice.start("smollm2");
  await gaugeButton(sluice).click();
  const map = page.getByRole("img", { name: /^48 layers, each with 0 to \d+ in memory/ });
  await expect(region(sluice, "Experts in memory")).toContainText(/[\d,]+ of 24,576 experts/);
  await map.hover({ position: { x: 9, y: 4 * 47 + 1 } });
  await expect(region(sluice, "Experts in memory")).toContainText(/Layer 48: \d+ of 512 experts/);
  // A row's ink is in step with its layer's share, though an expert is narrower than a pixel.
  const ink = await map.evaluate((canvas: HTMLCanvasElement) =>
    Array.from({ length: 48 }, (_, row) => {
      const pixels = canvas.getContext("2d")?.getImageData(0, 4 * row, canvas.width, 1).data ?? [];
      return [...pixels].reduce((sum, value, at) => (at % 4 === 3 ? sum + value : sum), 0) / 255 / canvas.width;
    }),
  );
  layers.forEach(({ resident }, row) => {
    const share = resident.replaceAll("0", "").length / 512;
    expect(Math.abs((ink[row] ?? 0) - (ink[0] ?? 0) * (1 - share) - share)).toBeLessThan(0.05);
  });
  await sluice.inspect("large-map");
});
