import { readFileSync } from "node:fs";
import { join } from "node:path";
import { copyCheckpoint, endless } from "./copies";
import { checkpoint, root } from "./setup";
import { compact, expect, letters, longStory, test } from "./sluice";

const passage = readFileSync(join(root, "build/bench/texts/prose.txt"), "utf8");

test("a reply streams, shows its figures, and is there after a restart", async ({ sluice, page }) => {
  await sluice.start("granite");
  await sluice.inspect("empty");
  expect(await sluice.ask("What is the capital of France? Answer in one sentence.")).toContain("Paris");
  await expect(sluice.reply).toContainText(/[\d.]+ tokens\/s · .+ to first token · 100% hit rate/);
  await expect(page.getByRole("meter", { name: "Context" })).toHaveText(/^[1-9]\d+ of [\d,]+ tokens$/);
  await expect(sluice.field).toBeFocused();

  await sluice.restart();
  await sluice.button(/^What is the capital of France/).click();
  await expect(sluice.reply).toContainText(/Paris.*tokens\/s/s);
  await sluice.configure({ "Most tokens": "40" });
  expect(await sluice.ask("And of Italy?")).toContain("Rome");
});

test("stop keeps the text so far, and another chat can be read meanwhile", async ({ sluice, page }) => {
  sluice.seed({ title: "Earlier", turns: ["Hi", "Hello there"] });
  await sluice.start("endless");
  await sluice.startStory();
  const start = await sluice.reply.locator(".markdown").innerText();
  await sluice.field.fill("not sent yet");
  await sluice.button("Earlier").click();
  await expect(sluice.reply).toContainText("Hello there");
  await expect(sluice.field).toHaveValue("");
  await sluice.button(/^(Replying )?Write a very long/).click();
  await expect(sluice.field).toHaveValue("not sent yet");
  await page.keyboard.press("ControlOrMeta+.");
  expect(letters(await sluice.answered())).toContain(letters(start));
  await expect(sluice.reply).toContainText("Stopped");
});

test("regenerating and editing keep every branch", async ({ sluice, page }) => {
  await sluice.start("endless");
  await sluice.configure({ "Most tokens": "24" });
  const first = await sluice.ask(longStory);
  await expect(sluice.reply).toContainText("Cut at this chat's token limit");
  await sluice.ask("Thank you.");
  await sluice.replacingReply(() => page.keyboard.press("ControlOrMeta+r"));
  await sluice.answered();
  await expect(sluice.reply).toContainText("2/2");

  await sluice.button("Edit message").first().click();
  await page.getByLabel("Edited message").fill("What is the capital of Japan?");
  await sluice.inspect("editing");
  await sluice.replacingReply(() => page.getByLabel("Edited message").press("Enter"));
  expect(await sluice.answered()).toContain("Tokyo");
  await expect(page.getByRole("article")).toHaveCount(2);

  await sluice.button("Previous version of this message").press("Enter");
  await expect(page.getByRole("article")).toHaveCount(4);
  await expect(page.getByRole("article").nth(1)).toContainText(first, { useInnerText: true });
  await expect(sluice.reply).toContainText("2/2");
  await expect(sluice.button("Previous version of this message")).toBeFocused();
  await sluice.button("Previous version of this reply").click();
  await expect(sluice.reply).toContainText("1/2");
});

test("each chat has its own system prompt and sampling", async ({ sluice, page }) => {
  await sluice.start("granite");
  await sluice.configure({
    "System prompt": "The user's name is Zebulon.",
    Temperature: "0.7",
    Seed: "5",
    "Most tokens": "20",
  });
  const answer = await sluice.ask("What is my name?");
  expect(answer).toContain("Zebulon");
  await sluice.replacingReply(() => sluice.button("Regenerate").click());
  expect(await sluice.answered()).toBe(answer);

  await sluice.button("New chat").click();
  await sluice.button("Chat settings").click();
  await expect(page.getByLabel("System prompt")).toHaveValue("");
  await sluice.restart();
  await sluice.button("What is my name?").click();
  await expect(sluice.reply).toBeVisible();
  await sluice.button("Chat settings").click();
  await expect(page.getByLabel("Temperature")).toHaveValue("0.7");
  await sluice.inspect("chat-settings");
});

test("Markdown has code, tables and maths, and reasoning folds away", async ({ sluice, page }) => {
  const code = "def rate(hits, total):\n    # the share that was in memory\n    return hits / max(total, 1)";
  const content = `## Hit rate\nIt is \\(h = k/n\\), and costs $5 or $10.\n\n$$t = \\frac{(1-h)\\,b}{r}$$\n\n\`\`\`python\n${code}\n\`\`\`\n\n| budget | hits |\n|---|--:|\n| 400 MiB | 41% |`;
  sluice.seed({ title: "Rates", turns: ["What is a hit rate?", { content, reasoning: "They want a definition." }] });
  await sluice.start("smollm2");
  await sluice.button("Rates").click();
  await expect(sluice.reply.locator(".katex")).toHaveCount(2);
  await expect(sluice.reply).toContainText("costs $5 or $10");
  await expect(sluice.reply.locator(".hljs-keyword")).toHaveText(["def", "return"]);
  await expect(page.getByRole("cell")).toHaveText(["400 MiB", "41%"]);
  await expect(page.getByText("They want a definition.")).toBeHidden();
  await page.getByText("Reasoning").press("Enter");
  await expect(page.getByText("They want a definition.")).toBeVisible();
  await sluice.inspect("markdown");
  await sluice.button("Copy code").click();
  await sluice.button("Copy reply").click();
  await expect.poll(() => sluice.asked("Copy")).toEqual([code, content]);
});

test("a model that is thinking shows its reasoning as it streams, and can be told not to", async ({ sluice, page }) => {
  const folder = copyCheckpoint(checkpoint("smollm2"), join(sluice.folder, "thinker"), endless);
  sluice.write(
    "thinker/chat_template.jinja",
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n" +
      "{% if enable_thinking is not false %}<think>\n{% endif %}",
  );
  sluice.command("import", folder);
  await sluice.start();
  const choice = page.getByLabel("Thinking");
  await sluice.button("Chat settings").click();
  await expect(choice.locator("option")).toHaveText(["Default", "On", "Off"]);
  await sluice.button("Cancel").click();
  await sluice.send(longStory);
  await expect(sluice.reply.locator("details[open]")).toContainText(/Thinking….+/s);
  await sluice.button("Stop").click();
  expect(await sluice.answered()).toBe("");
  await expect(sluice.reply.locator("details:not([open]) summary")).toHaveText("Reasoning");

  await sluice.button("Chat settings").click();
  await choice.selectOption("Off");
  await sluice.inspect("thinking");
  await sluice.button("Save").click();
  await sluice.button("Regenerate").click();
  await expect(sluice.reply.locator("> .markdown")).toContainText(/\w/);
  await expect(sluice.reply.locator("details")).toHaveCount(0);
  await sluice.button("Stop").click();
  await sluice.button("Chat settings").click();
  await expect(choice).toHaveValue("off");
});

test("model output and attachments stay text, and links leave the window", async ({ sluice, page }) => {
  const markup = `<img src="https://example.com/a.png" onerror="document.title='ran'"><script>document.title='ran'</script>`;
  const content = `${markup}\n\n![logo](https://example.com/b.png) [bad](javascript:alert(1)) [good](https://example.com/Go_(game))\n\n$\\href{https://example.com}{x} \\includegraphics{https://example.com/c.png}$\n\n\`\`\`"><img src=x>\n${markup}\n\`\`\``;
  sluice.seed({ title: markup, turns: [{ content: markup, attachments: [{ name: markup, text: markup }] }, content] });
  await sluice.start("smollm2");
  await page.locator(".chat-row > button").first().click();
  await expect(sluice.reply).toContainText(markup);
  await expect(page.locator("body img, body script:not([src])")).toHaveCount(0);
  await expect(page.getByRole("link")).toHaveText(["https://example.com/a.png", "good"]);
  await page.getByRole("link", { name: "good" }).click();
  await expect.poll(() => sluice.asked("OpenURL")).toEqual(["https://example.com/Go_(game)"]);
  const opensMenu = (link: Element) =>
    link.dispatchEvent(new MouseEvent("contextmenu", { bubbles: true, cancelable: true }));
  expect(await page.getByRole("link", { name: "good" }).evaluate(opensMenu)).toBe(false);
  await expect(page).toHaveTitle("Sluice");
});

test("text, code and PDF attachments are counted and read; others get a sentence", async ({ sluice, page }) => {
  await sluice.start("granite");
  await sluice.drop(
    join(root, "app/backend/testdata/note.pdf"),
    sluice.write("photo.png", readFileSync(join(root, "build/icons/app.png"))),
  );
  await expect(page.getByRole("alert")).toContainText("photo.png");
  await sluice.willPick(
    sluice.write("keeper.txt", Buffer.from("\ufeffThe keeper is called Zoë.\r\n", "utf16le")),
    sluice.write("main.go", "package main\n"),
  );
  await sluice.button("Attach files").click();
  await expect(page.getByRole("list", { name: "Attachments" }).getByRole("listitem")).toHaveText([
    /note.pdf\d+ tokens/,
    /keeper.txt\d+ tokens/,
    /main.go3 tokens/,
  ]);
  await sluice.inspect("attachments");
  await sluice.button("Remove main.go").click();
  await sluice.configure({ "System prompt": "Answer briefly.", "Most tokens": "80" });
  const answer = await sluice.ask("When does the gate open, and what is the keeper called?");
  expect(answer).toContain("dawn");
  expect(answer).toContain("Zoë");
  await expect(page.getByRole("article", { name: "Your message" }).getByRole("listitem")).toHaveCount(2);

  await sluice.drop(sluice.write("huge.txt", Buffer.alloc(80 << 20, "a")));
  await expect(page.getByRole("alert")).toContainText(/huge.txt.*MiB/);
});

test("a long prompt shows its progress and the time left", async ({ sluice }) => {
  await sluice.start("endless");
  await sluice.send(passage.repeat(12));
  await expect(sluice.reply).toContainText(/Reading the prompt….+ of [\d,]+ tokens · .+ left/);
  await expect(sluice.page.getByRole("meter", { name: "Context" })).toHaveText(/^\d,\d{3} of /);
  await sluice.inspect("reading");
  await sluice.button("Stop").click();
  await expect(sluice.reply).toContainText("Stopped");
});

test("a full context offers to leave out old messages, to raise the budget, or to start again", async ({
  sluice,
  page,
}) => {
  test.slow();
  const turns = [passage, "Noted.", passage, "Noted.", passage, "Noted.", passage, "Noted."];
  sluice.seed({ title: "Long", turns });
  await sluice.start("granite");
  await sluice.call("Memory.SetBudget", 384 << 20);
  await sluice.button("Long").click();
  await expect(sluice.reply).toBeVisible();
  await sluice.configure({ "Most tokens": "8" });
  await sluice.ask("Say hello.");
  await expect(sluice.reply).toContainText(
    /The context is full.*has [\d,]+ tokens, which is more than the memory budget holds/,
  );
  await sluice.inspect("context-full");

  await sluice.button("Start a new chat").click();
  await expect(sluice.field).toHaveValue("Say hello.");
  await sluice.button("Long").click();
  await sluice.replacingReply(() => sluice.button("Leave out the oldest messages").click());
  expect(await sluice.answered()).not.toBe("");
  await expect(sluice.reply).toContainText(/\d early messages left out/);

  await sluice.ask(passage.repeat(4));
  await sluice.replacingReply(() => sluice.button(/^Raise the budget to/).click());
  expect(await sluice.answered()).not.toBe("");
  await expect(page.getByText("The context is full")).toBeHidden();
});

test("a worker that crashes fails the reply, which can be retried", async ({ sluice }) => {
  await sluice.start("endless");
  await sluice.startStory();
  for (const worker of sluice.workers()) process.kill(worker, "SIGKILL");
  await expect(sluice.reply.getByRole("alert")).toContainText("The reply failed");
  await sluice.inspect("crash");
  await sluice.configure({ "Most tokens": "8" });
  await sluice.replacingReply(() => sluice.button("Retry").click());
  expect(await sluice.answered()).not.toBe("");
  await expect(sluice.reply).toContainText(/2\/2.*tokens\/s/);
});

test("calling off a change of model leaves the reply running", async ({ sluice, page }) => {
  await sluice.start("endless", "smollm2");
  await sluice.startStory();
  await sluice.call("App.Load", "smollm2");
  await expect(page.getByText("Waiting for the reply to end")).toBeVisible();
  await sluice.button("Stop loading").click();
  await expect(sluice.button("Model: endless, loaded")).toBeVisible();
  const shown = await sluice.reply.innerText();
  await expect.poll(async () => (await sluice.reply.innerText()).length).toBeGreaterThan(shown.length + 40);

  await sluice.button("Stop").click();
  await sluice.call("App.Load", "mistyped");
  await sluice.button("Dismiss").click();
  await expect(sluice.button("Model: endless, loaded")).toBeVisible();
});

test("a kill in mid-reply keeps what was shown a second before", async ({ sluice, page }) => {
  await sluice.start("endless");
  await sluice.send(longStory);
  await expect(sluice.reply.locator(".markdown")).toContainText(/(\w+\W+){8}/);
  const shown = await sluice.reply.locator(".markdown").innerText();
  await page.waitForTimeout(1000);
  await sluice.restart("kill");
  await sluice.button(/^Write a very long/).click();
  await expect(sluice.reply).toContainText("Interrupted");
  expect(letters(await sluice.answered())).toContain(letters(shown));
});

test("the panel works from the keyboard alone", async ({ sluice, page }) => {
  sluice.seed(
    { title: "Locks and weirs", turns: ["What is a weir?", "A low dam."] },
    { title: "Bread", turns: ["Flour?", "Rye."], daysAgo: 3 },
  );
  await page.setViewportSize(compact);
  await sluice.start("smollm2");
  const { keyboard } = page;
  await expect(sluice.field).toBeFocused();
  await keyboard.press("ControlOrMeta+f");
  await expect(page.getByRole("searchbox")).toBeFocused();
  await sluice.inspect("drawer");
  await keyboard.press("ArrowDown");
  await keyboard.press("ArrowDown");
  await keyboard.press("Enter");
  await expect(sluice.reply).toContainText("Rye.");
  await expect(sluice.field).toBeFocused();

  await keyboard.press("ArrowUp");
  await expect(page.getByLabel("Edited message")).toBeFocused();
  await keyboard.press("Escape");
  await expect(sluice.field).toBeFocused();
  await keyboard.type("one");
  await keyboard.press("Shift+Enter");
  await expect(sluice.field).toHaveValue("one\n");

  await sluice.button(/^Model: /).press("Enter");
  await sluice.inspect("model-menu");
  await keyboard.press("Escape");
  await keyboard.press("ControlOrMeta+b");
  for (const control of [
    page.getByRole("radio", { name: "Balanced" }),
    page.getByLabel("Automatic"),
    page.getByRole("slider"),
  ]) {
    await expect(control).toBeVisible();
    await keyboard.press("Tab");
    await expect(control).toBeFocused();
  }
  await keyboard.press("Escape");
  await expect(sluice.field).toBeFocused();
  await keyboard.press("ControlOrMeta+,");
  await expect(page.getByLabel("Appearance")).toBeFocused();
  await keyboard.press("Escape");
  await expect(sluice.field).toBeFocused();
  expect(sluice.asked("Hide")).toHaveLength(0);
  await keyboard.press("Escape");
  await keyboard.press("ControlOrMeta+e");
  await expect.poll(() => sluice.asked("SetExpanded")).toEqual([false, true]);
  expect(sluice.asked("Hide")).toHaveLength(1);
});
