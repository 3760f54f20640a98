import { cpSync, existsSync, mkdirSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { Hub } from "./hub";
import { changedCheckpoint, checkpoint, root, tiny } from "./setup";
import { expect, test } from "./sluice";

test("the first start gets to an answer with one click", async ({ sluice, page }) => {
  await new Hub("ibm-granite/granite-3.1-1b-a400m-instruct", changedCheckpoint("granite")).serve(sluice);
  await sluice.start();
  await expect(sluice.button(/^Start Gemma/)).toBeVisible();
  await sluice.inspect("first-start");
  await sluice.button(/^Start Gemma/).click(); // which this hub does not have
  await expect(page.getByRole("alert")).toContainText("gemma");

  await sluice.button("Start Granite 3.1 1B").click();
  await expect(page.getByRole("list", { name: "Imports" })).toContainText(/Downloading….+ of .+ left/);
  await sluice.inspect("first-download");
  await expect(sluice.reply).toBeVisible({ timeout: 180_000 });
  expect(await sluice.answered()).toMatch(/(\w+\W+){8}/);
});

test("a dropped folder, or a file in it, is described and then imported", async ({ sluice, page }) => {
  await sluice.start("smollm2");
  await sluice.drop(join(checkpoint("granite"), "config.json"), join(checkpoint("granite"), "tokenizer.json"));
  await expect(sluice.dialog).toContainText(
    /granitemoe, 1.3B parameters.*Disk78\d MiB.*Least memory\d+ MiB.*All of it in memory/,
  );
  await sluice.call("Memory.SetBudget", 400 << 20);
  await expect(sluice.dialog).toContainText(/At 400 MiB\d+% of its experts in memory/);
  await sluice.inspect("preview");
  await page.getByLabel("Precision").selectOption("8");
  await expect(sluice.dialog).toContainText(/Disk1.3 GiB/);
  await sluice.button("Cancel").click();
  await expect(sluice.dialog).toBeHidden();

  // An Enter that comes before the description does nothing.
  const call = sluice.call.bind(sluice);
  sluice.call = async (name, ...args) => {
    if (name === "Models.Preview") {
      sluice.call = call;
      await page.keyboard.press("Enter");
    }
    return call(name, ...args);
  };
  await sluice.drop(tiny("olmoe"));
  await expect(sluice.button("Import", sluice.dialog)).toBeFocused();
  await page.keyboard.press("Enter");
  await expect(page.getByRole("list", { name: "Library" })).toContainText("olmoe");
  await sluice.button("Chat").click();
  await expect(sluice.button("Model: olmoe, loaded")).toBeVisible();

  await sluice.drop(tiny("olmoe"));
  await expect(sluice.dialog).toContainText("already has a model called olmoe");
  await page.keyboard.press("Escape");
  await sluice.button("Models").click();
  await sluice.button("Delete olmoe").click();
  await sluice.button("Delete").click();
  await expect(sluice.button("Delete olmoe")).toBeHidden();
  expect(existsSync(join(sluice.home, "models/olmoe"))).toBe(false);
});

test("a wrong drop gets a sentence with the remedy", async ({ sluice, page }) => {
  await sluice.start("smollm2");
  await sluice.button("Models").click();
  mkdirSync(join(sluice.folder, "empty"));
  const drops = {
    [sluice.write("a/photo.png", readFileSync(join(root, "build/icons/app.png")))]: /photo.png.*folder/,
    [sluice.write("b/notes.txt", "Some notes.")]: /notes.txt.*folder/,
    [join(sluice.folder, "empty")]: /empty.*folder|folder.*empty/,
    [sluice.write("c/model.gguf", "GGUF")]: /GGUF.*safetensors/,
  };
  for (const [path, sentence] of Object.entries(drops)) {
    await sluice.drop(path);
    await expect(sluice.dialog.getByRole("alert")).toContainText(sentence);
    await sluice.inspect("wrong-drop");
    await sluice.button("OK").click();
  }
  await sluice.drop(""); // dragged text
  await expect(page.getByRole("alert")).toContainText("paste text");
});

test("a download is cancelled and resumed after a restart, while chat goes on", async ({ sluice, page }) => {
  const hub = new Hub("someone/small", checkpoint("smollm2"));
  await hub.serve(sluice);
  hub.allowance = 200e6;
  await sluice.start("granite");
  await sluice.call("App.Open", "import");
  await page.getByLabel("Hugging Face name or URL").fill("https://huggingface.co/someone/small");
  await page.keyboard.press("Enter");
  await expect(sluice.dialog).toContainText(/Download2\d\d MiB/);
  await sluice.button("Import", sluice.dialog).click();
  await expect.poll(() => hub.sent).toBeGreaterThan(hub.allowance);
  await sluice.inspect("models");

  await sluice.button("Back to the chat").click();
  expect(await sluice.ask("What is the capital of France? Answer in one sentence.")).toContain("Paris");
  await sluice.button(/^Import of small: \d+%/).click();
  await sluice.button("Cancel").click();
  await expect(sluice.button("Resume")).toBeVisible();

  await sluice.restart();
  [hub.sent, hub.allowance] = [0, Infinity];
  await sluice.button("Models").click();
  await sluice.button("Resume").click();
  await expect(page.getByRole("list", { name: "Library" })).toContainText("small");
  expect(hub.sent).toBeLessThan(200e6); // of 270e6
});

test("models in the Hugging Face cache and LM Studio's folder are offered", async ({ sluice, page }) => {
  const repo = ".cache/huggingface/hub/models--someone--cached";
  sluice.write(`${repo}/refs/main`, "a".repeat(40));
  cpSync(tiny("olmoe"), join(sluice.folder, repo, "snapshots", "a".repeat(40)), { recursive: true });
  cpSync(tiny("qwen3_moe"), join(sluice.folder, ".lmstudio/models/someone/studio"), { recursive: true });
  await sluice.start("smollm2");
  await sluice.button("Models").click();
  const found = page.getByRole("list", { name: "Found on this computer" });
  await expect(found.getByRole("listitem")).toHaveText([/cached.*Hugging Face cache/, /studio.*LM Studio/]);
  await sluice.button(/^Import .*cached/).click();
  await sluice.button("Import", sluice.dialog).click();
  await expect(found.getByRole("listitem").first()).toContainText("Imported");
});

test("a model on an unplugged disk is unavailable, and returns with it", async ({ sluice, page }) => {
  const disk = join(sluice.folder, "External disk");
  mkdirSync(disk);
  await sluice.start("smollm2");
  await sluice.button("Models").click();
  await sluice.willPick(disk);
  await sluice.button("Add a folder").click();
  await expect(page.getByRole("radio")).toHaveCount(2);
  await page.getByRole("radio").last().click();
  await sluice.willPick(tiny("olmoe"));
  await sluice.button("choose a folder").click();
  await sluice.button("Import", sluice.dialog).click();
  await expect(sluice.button("Load olmoe")).toBeVisible();
  expect(existsSync(join(disk, "olmoe/manifest.json"))).toBe(true);

  renameSync(disk, `${disk} away`);
  await expect(page.getByRole("list", { name: "Library" })).toContainText(/olmoeUnavailable/);
  await sluice.inspect("unplugged");
  renameSync(`${disk} away`, disk);
  await sluice.button("Load olmoe").click();
  await expect(sluice.button("Unload olmoe")).toBeVisible();
});

test("the gauge follows the model, and the slider sets the budget", async ({ sluice, page }) => {
  await sluice.start("granite", "smollm2");
  await expect(sluice.button(/^Memory: No model loaded, Free .+, Swap /)).toBeVisible();
  await sluice.button(/^Model: /).click();
  await page.getByRole("menuitemradio", { name: "granite" }).click();
  await expect(sluice.button(/^Memory: Model [89]\d\d MiB/)).toBeVisible();

  await sluice.button(/^Memory: /).click();
  await page.getByRole("slider").fill("13");
  await expect(sluice.button(/^Memory: Model [34]\d\d MiB/)).toBeVisible();
  await sluice.button(/^Memory: /).click();
  await sluice.ask("What is the capital of France? Answer in one sentence.");
  await expect(sluice.reply).toContainText(/Paris.* \d\d% hit rate/s);
  expect(sluice.asked("Summarize")).toContainEqual(
    expect.objectContaining({ Working: true, Loaded: "granite", Models: ["granite", "smollm2"] }),
  );

  await sluice.call("App.Load", "smollm2"); // as the menu-bar item does
  await expect(sluice.button("Model: smollm2, loaded")).toBeVisible();
  await sluice.call("App.Unload");
  await expect(sluice.button(/^Memory: No model loaded/)).toBeVisible();
  await sluice.restart();
  await expect(sluice.button("Model: smollm2, not loaded")).toBeVisible();
  await sluice.button(/^Memory: /).click();
  await expect(page.getByRole("slider")).toHaveAttribute("aria-valuetext", "416 MiB");
});

test("settings reach the desktop, and are kept", async ({ sluice, page }) => {
  await sluice.start("smollm2");
  await sluice.call("App.Open", "settings");
  await page.getByRole("switch", { name: "Start at login" }).click();
  await expect.poll(() => sluice.call("Desktop.StartsAtLogin")).toBe(true);
  await sluice.inspect("settings");
  await sluice.button(/^Hotkey: /).click();
  await page.keyboard.press("Control+Shift+K");
  await page.getByLabel("Appearance").selectOption("dark");
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
  await sluice.restart();
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
  expect(sluice.asked("SetHotkey")).toEqual(["alt+space", "ctrl+shift+k", "ctrl+shift+k"]);
});

test("a data folder that cannot be made is reported", async ({ sluice, page }) => {
  sluice.write("data", "a file in the way");
  await sluice.start();
  await expect(page.getByRole("alert")).toContainText("SLUICE_HOME");
});
