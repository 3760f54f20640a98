import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type RealModel, tiny } from "./setup";
import { expect, type Sluice, test } from "./sluice";

const name = "tiny-olmoe";
const markup = "<img src=x> & *tiny*";
const files = ["SHA256SUMS", "report.html", "report.json", "report.md", "samples.jsonl", "summary.csv"];

const sheet = (sluice: Sluice, title: string) => sluice.page.getByRole("group", { name: title, exact: true });
const pastReports = (sluice: Sluice) => sluice.page.getByRole("region", { name: "Past reports" });
const working = (sluice: Sluice) => () => (sluice.asked("Summarize").at(-1) as { Working: boolean }).Working;

/** Starts with a tiny model and these real ones, on a machine that has room for them. */
async function start(sluice: Sluice, ...models: RealModel[]): Promise<void> {
  sluice.command("import", tiny("olmoe"), "--name", name);
  await sluice.pretend({ Total: 8 * 2 ** 30, Others: 2 ** 30 });
  await sluice.start(...models);
  await sluice.button("Benchmarks").click();
}

async function run(sluice: Sluice, repeats: number): Promise<void> {
  await sluice.page.getByLabel("Repeats").selectOption(String(repeats));
  await sluice.button("Run benchmark").click();
}

function expectWholeExport(folder: string): void {
  expect(readdirSync(folder).sort()).toEqual(files);
  const sums = files.slice(1).map((file) => {
    const sum = createHash("sha256").update(readFileSync(join(folder, file)));
    return `${sum.digest("hex")}  ${file}`;
  });
  expect(readFileSync(join(folder, "SHA256SUMS"), "utf8").trim().split("\n").sort()).toEqual(sums.sort());
}

test("a click runs a benchmark, and its report is saved as a folder, a zip and Markdown", async ({ sluice, page }) => {
  await start(sluice);
  await run(sluice, 3);
  const report = sheet(sluice, "Report");
  await expect(report.getByRole("heading", { level: 2 })).toHaveText(`Sluice benchmark: ${name}`);
  await expect(report).toBeFocused();
  await expect(report.getByRole("img").first()).toBeVisible();
  await expect(
    sheet(sluice, "Medians")
      .getByRole("row", { name: /^Decode/ })
      .first(),
  ).toContainText(/\d tokens\/s.*\d/);
  await expect(report.getByRole("alert")).toHaveCount(0);
  await sluice.inspectToTheEnd("report");

  const out = join(sluice.folder, "out");
  mkdirSync(out);
  await sluice.willPick();
  await sluice.button("Save as folder…").click();
  await sluice.willPick(out);
  await sluice.button("Save as folder…").click();
  await expect(page.getByText(/^Saved sluice-quick-[\d-]+$/)).toBeVisible();
  const [saved = "", ...others] = readdirSync(out);
  expect(others).toEqual([]);
  expectWholeExport(join(out, saved));
  const json = readFileSync(join(out, saved, "report.json"), "utf8");
  expect(JSON.parse(json)).toMatchObject({ model: name, suite: "quick" });
  expect(json).not.toContain(sluice.folder);

  await sluice.willPick(join(out, "mine.zip"));
  await sluice.button("Save as zip…").click();
  await expect(page.getByText("Saved mine.zip")).toBeVisible();
  expect(sluice.asked("PickSavePath")).toEqual([`${saved}.zip`]);
  execFileSync("python3", ["-m", "zipfile", "-e", join(out, "mine.zip"), join(out, "unzipped")]);
  expectWholeExport(join(out, "unzipped", saved));

  await sluice.button("Copy Markdown").click();
  await expect.poll(() => sluice.asked("Copy")).toEqual([readFileSync(join(out, saved, "report.md"), "utf8")]);

  await sluice.willPick(join(out, "mine.zip"));
  await sluice.button("Save as folder…").click();
  await expect(page.getByRole("alert")).toContainText(/Cannot write the report.*choose another folder/);
});

test("a benchmark goes on behind a chat, which waits, and a cancel leaves a partial report", async ({
  sluice,
  page,
}) => {
  await start(sluice);
  await page.getByLabel("Suite").selectOption("all");
  await run(sluice, 20);
  await expect(page.getByText(/\d+%.* left$/)).toBeVisible();
  await expect(sluice.call("Benchmarks.Tune", name, false)).rejects.toThrow(/benchmark of .* is still running/);
  expect(working(sluice)()).toBe(true);
  expect(await sluice.call("Benchmarks.Reports")).toEqual([]);

  await page.keyboard.press("Escape");
  await sluice.configure({ "Most tokens": "4" });
  await sluice.send("Hello");
  await expect(sluice.reply).toContainText("Waiting for the benchmark to end");
  await sluice.inspect("waiting");
  await sluice.button(/^Benchmark: /).click();
  await sluice.inspect("running");
  await sluice.button("Cancel the benchmark").click();
  await expect(sheet(sluice, "Report").getByRole("alert")).toHaveText("Partial report: it was cancelled.");
  await expect(sheet(sluice, "Report")).toContainText("not reached");
  await sluice.inspect("partial");

  await page.keyboard.press("Escape");
  await expect(pastReports(sluice)).toContainText("Partial");
  await page.keyboard.press("Escape");
  await sluice.answered();
  await expect(sluice.reply).toContainText("to first token");
  await expect.poll(working(sluice)).toBe(false);
});

test("past reports are compared and deleted from the keyboard", async ({ sluice, page }) => {
  await start(sluice);
  for (const repeats of [1, 1]) {
    await run(sluice, repeats);
    await sluice.button("Back to the benchmarks").click();
  }
  const shelf = join(sluice.home, "reports");
  // The library refuses such a name, but a report may come from anywhere.
  const older = join(shelf, readdirSync(shelf).sort()[0] ?? "");
  const edited = JSON.parse(readFileSync(older, "utf8")) as { cases: object[] };
  const cases = edited.cases.map((one, at) => (at === 0 ? { ...one, label: markup } : one));
  writeFileSync(older, JSON.stringify({ ...edited, model: markup, cases }));
  writeFileSync(join(shelf, "torn.json"), "{");
  await sluice.restart();
  await page.keyboard.press("ControlOrMeta+t");
  await expect(pastReports(sluice)).toContainText(/Unreadable report.*damaged/);
  for (const at of [1, 2]) await pastReports(sluice).getByRole("checkbox").nth(at).press("Space");
  await sluice.inspectToTheEnd("benchmarks");
  await sluice.button("Compare").press("Enter");
  const comparison = sheet(sluice, "Comparison");
  await expect(comparison.getByRole("heading", { level: 2 })).toHaveText(`A: ${markup}, B: ${name}`);
  await expect(comparison.getByRole("img").filter({ hasText: markup }).first()).toBeVisible();
  await expect(page.locator("img")).toHaveCount(0);
  await expect(comparison.getByRole("row", { name: /^Decode/ }).first()).toContainText(/tokens\/s.*tokens\/s.*×/);
  await sluice.inspectToTheEnd("comparison");

  await page.keyboard.press("Escape");
  await sluice.button(/^Delete Unreadable/).press("Enter");
  await sluice.button("Delete", sluice.dialog).press("Enter");
  await expect(pastReports(sluice).getByRole("checkbox")).toHaveCount(2);
  expect(readdirSync(shelf)).toHaveLength(2);
  await sluice
    .button(/^Open .*Quick/)
    .last()
    .press("Enter");
  await expect(sheet(sluice, "Medians")).toBeVisible();
});

test("verify can be cancelled, and its verdict waits for the user", async ({ sluice, page }) => {
  await start(sluice, "endless");
  await page.getByLabel("Model", { exact: true }).selectOption(name);
  await sluice.call("Memory.SetWindow", 2 ** 20);
  await page.getByRole("switch", { name: /With bounded KV/ }).check();
  await sluice.button("Verify").click();
  await expect(page.getByRole("alert")).toContainText(/verification of .* failed.*give a smaller window/);

  await sluice.call("Memory.SetWindow", 16);
  // A verification waits for a reply, so it cannot end before the test is ready.
  await page.keyboard.press("Escape");
  await sluice.startStory();
  await sluice.button("Benchmarks").click();
  await sluice.button("Verify").press("Enter");
  await sluice.button("Cancel the verification").press("Enter");
  await expect(page.getByRole("status")).toHaveText(`The verification of ${name} was cancelled.`);

  await sluice.button("Verify").click();
  await page.keyboard.press("Escape");
  await sluice.button("Stop").click();
  await sluice.button("Verification: Done").click();
  const verification = sheet(sluice, "Verification");
  await expect(verification.getByRole("heading", { level: 2 })).toContainText("The backends agree");
  await expect(verification).toContainText("window 16");
  await expect(verification.getByRole("row", { name: /^Wall time/ })).toContainText(/\d m?s.*\d m?s.*\d×/);
  await sluice.inspect("verification");
});

test("a tuning is stopped by Unload, and another is shown, kept and forgotten", async ({ sluice, page }) => {
  await start(sluice);
  await sluice.call("Benchmarks.Tune", name, false);
  await expect(sluice.call("Models.Remove", name)).rejects.toThrow(/still running: cancel it/);
  await sluice.call("App.Unload");
  await expect(page.getByRole("status")).toHaveText(`The tuning of ${name} was cancelled.`);

  await page.getByRole("switch", { name: /not bit-exact/ }).check();
  await sluice.button("Tune").click();
  const tuning = sheet(sluice, "Tuning");
  await expect(tuning).toContainText(/runs with|running with the defaults/);
  await expect(tuning.getByRole("row", { name: /^Prefill chunk 128/ }).first()).toContainText(/prefill \d\.\d\d×/);
  await sluice.inspect("tuning");
  for (const title of ["Exactness", "Times"]) await tuning.getByText(title, { exact: true }).press("Enter");
  await expect(sheet(sluice, "Exactness")).toContainText("100%");

  await page.keyboard.press("Escape");
  await expect(page.getByRole("region", { name: "Tune" })).toContainText(/Tuned on .*inexact choices allowed/);
  await sluice.inspect("tuned");
  await sluice.button("Forget").click();
  await expect(page.getByText(/^Tuned on /)).toBeHidden();
  expect(await sluice.call("Benchmarks.Tunings", name)).toEqual([]);
});
