import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { executable } from "./setup";
import { expect, test } from "./sluice";

const chats = [
  { title: "Breakfast", turns: ["Where can I eat?", "Try the café by the river."] },
  { title: "Travel", turns: ["東京の天気はどうですか", "晴れです。"], daysAgo: 1 },
  {
    title: "Long chat",
    turns: Array.from({ length: 200 }, (_, at) => (at === 7 ? "The needle is here." : `Message ${at}`)),
    daysAgo: 5,
  },
];

test("chats are renamed, pinned, deleted and brought back", async ({ sluice, page }) => {
  sluice.seed(...chats);
  await sluice.start("smollm2");
  const titles = page.locator(".chats :is(h2, .chat-row span)");
  const choose = async (title: string, action: string) => {
    await sluice.button(`Actions for ${title}`).click();
    await page.getByRole("menuitem", { name: action }).click();
  };
  await choose("Travel", "Rename…");
  await page.keyboard.type("Japan 🏴󠁧󠁢󠁳󠁣󠁴󠁿");
  await page.keyboard.press("Enter");
  await choose("Long chat", "Pin");
  await expect(titles).toHaveText(["Pinned", "Long chat", "Today", "Breakfast", "Yesterday", "Japan 🏴󠁧󠁢󠁳󠁣󠁴󠁿"]);

  await sluice.button("Breakfast").click();
  await expect(sluice.reply).toBeVisible();
  await choose("Breakfast", "Delete");
  await expect(sluice.button("Breakfast")).toBeHidden();
  await sluice.inspect("deleted");
  await sluice.button("Undo").click();
  await expect(sluice.reply).toContainText("café");

  await choose("Breakfast", "Delete");
  await expect(sluice.button("Breakfast")).toBeHidden();
  await sluice.restart();
  await expect(titles).toHaveText(["Pinned", "Long chat", "Yesterday", "Japan 🏴󠁧󠁢󠁳󠁣󠁴󠁿"]);
});

test("search finds accents and Japanese, and goes to the message", async ({ sluice, page }) => {
  sluice.seed(...chats);
  await sluice.start("smollm2");
  const titles = page.locator(".chat-row span");
  for (const [query, found] of Object.entries({
    CAFE: ["Breakfast"],
    天気: ["Travel"],
    '" OR *': [],
    晴: ["Travel"],
    needl: ["Long chat"],
  })) {
    await page.getByRole("searchbox").fill(query);
    await expect(titles).toHaveText(found);
  }
  await page.keyboard.press("Enter");
  await expect(page.getByRole("log").getByText("The needle is here.")).toBeInViewport();
  await sluice.inspect("search");
  await sluice.button("Go to the end").click();
  await expect(page.getByText("Message 199")).toBeInViewport();
});

test("a long chat is drawn as the reader scrolls back, without a jump", async ({ sluice, page }) => {
  sluice.seed(...chats);
  await sluice.start("smollm2");
  await sluice.button("Long chat").click();
  await expect(page.getByText("Message 199")).toBeInViewport();
  const log = page.getByRole("log");
  const drawn = await page.getByRole("article").count();
  const top = await page.getByRole("article").first().innerText();
  await log.evaluate((element) => element.scrollTo(0, 0));
  await expect.poll(() => page.getByRole("article").count()).toBeGreaterThan(drawn);
  await expect(log.getByText(top.trim(), { exact: true })).toBeInViewport();
  await expect(async () => {
    await log.evaluate((element) => element.scrollTo(0, 0));
    await expect(page.getByText("Message 0", { exact: true })).toBeInViewport({ timeout: 200 });
  }).toPass({ intervals: [0] });
});

test("an export imports into an empty history", async ({ sluice, page }) => {
  sluice.seed(...chats);
  await sluice.start("smollm2");
  const [markdown, json] = [join(sluice.folder, "one.md"), join(sluice.folder, "all.json")];
  await sluice.willPick(markdown);
  await sluice.button("Actions for Breakfast").click();
  await page.getByRole("menuitem", { name: "Export as Markdown…" }).click();
  await expect(page.getByText(`Saved ${markdown}`)).toBeVisible();
  expect(sluice.asked("PickSavePath")).toEqual(["Breakfast.md"]);
  expect(readFileSync(markdown, "utf8")).toMatch(/^# Breakfast\n.*Try the café by the river/s);

  await sluice.button("Settings").click();
  await sluice.willPick(json);
  await sluice.button("JSON…").click();
  await expect(page.getByText(`Saved ${json}`)).toBeVisible();
  await sluice.quit();
  rmSync(sluice.home, { recursive: true });
  await sluice.start("smollm2");
  await sluice.button("Settings").click();
  for (const [file, outcome] of [
    [markdown, /JSON/],
    [json, /Imported 3 chats/],
    [json, /Imported 0 chats; 3 already here/],
  ] as const) {
    await sluice.willPick(file);
    await sluice.button("Import…").click();
    await expect(page.getByRole("region", { name: "Notifications" })).toContainText(outcome);
  }
  await sluice.button("Travel").click();
  await expect(sluice.reply).toContainText("晴れです。");
});

test("a chat held in the terminal is in the window", async ({ sluice }) => {
  await sluice.start("smollm2");
  execFileSync(executable, ["run", "smollm2", "--max-tokens", "20"], {
    env: sluice.env,
    input: "What is the capital of France?\n",
  });
  await sluice.page.evaluate(() => dispatchEvent(new Event("focus")));
  await sluice.button("What is the capital of France?").click();
  await expect(sluice.reply).toContainText("Paris");

  sluice.command("run", "smollm2", "--continue", "--max-tokens", "20", "And of Italy?");
  await sluice.page.evaluate(() => dispatchEvent(new Event("focus")));
  await expect(sluice.page.getByRole("article")).toHaveCount(4);
});

test("a damaged database is kept aside and reported", async ({ sluice, page }) => {
  const damaged = "this was a database once ".repeat(400);
  sluice.write("data/history.db", damaged);
  await sluice.start("smollm2");
  await expect(page.getByRole("status")).toContainText("damaged");
  await sluice.inspect("damaged");
  const kept = readdirSync(sluice.home).filter((name) => name.includes("damaged"));
  expect(kept.map((name) => readFileSync(join(sluice.home, name, "history.db"), "utf8"))).toContain(damaged);
  await sluice.configure({ "Most tokens": "20" });
  expect(await sluice.ask("What is the capital of France?")).toContain("Paris");
});
