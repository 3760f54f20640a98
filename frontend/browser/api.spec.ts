import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { expect, longStory, type Sluice, test } from "./sluice";

const menuBar = (sluice: Sluice) => () => sluice.asked("Summarize").at(-1);
const serving = (sluice: Sluice) => sluice.page.getByRole("switch", { name: "Serve the API" });

async function copied(sluice: Sluice, button: string): Promise<string> {
  const before = sluice.asked("Copy").length;
  await sluice.button(button).click();
  await expect.poll(() => sluice.asked("Copy").length).toBe(before + 1);
  return sluice.asked("Copy").at(-1) as string;
}

async function startLongReply(base: string, model: string): Promise<{ chunks: number; ended: boolean }> {
  const response = await fetch(`${base}/chat/completions`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ model, stream: true, messages: [{ role: "user", content: longStory }] }),
  });
  expect(response.status).toBe(200);
  const reply = { chunks: 0, ended: false };
  const count = (text: string) => void (reply.chunks += text.match(/"content":"[^"]/g)?.length ?? 0);
  void response.body
    ?.pipeThrough(new TextDecoderStream())
    .pipeTo(new WritableStream({ write: count }))
    .catch(() => "cut off")
    .finally(() => (reply.ended = true));
  await expect.poll(() => reply.chunks).toBeGreaterThan(0);
  return reply;
}

test("the switch explains a failure, takes a key, and lasts", async ({ sluice, page }) => {
  const other = createServer().listen(0, "127.0.0.1").unref();
  await once(other, "listening");
  const listen = `127.0.0.1:${(other.address() as AddressInfo).port}`;
  await sluice.start("smollm2");
  await sluice.button("Local API").click();
  await expect(serving(sluice)).not.toBeChecked();
  await sluice.inspect("api-off");

  await page.getByLabel("Address").fill(listen);
  await page.getByLabel("Allowed origins").fill("notes.example");
  await sluice.button("Make a new key").click();
  await expect(page.getByLabel("API key")).not.toHaveValue("");
  await sluice.button("Apply").click();
  await expect(page.getByRole("alert")).toContainText("notes.example");
  await expect(page.getByRole("alert")).toBeInViewport();
  await sluice.inspect("api-refused");
  await page.getByLabel("Allowed origins").fill("https://notes.example");
  await page.getByLabel("Allowed origins").press("Enter");
  await expect(sluice.button("Apply")).toBeHidden();

  await serving(sluice).click();
  await expect(page.getByRole("alert")).toContainText("in use");
  await sluice.inspect("api-failed");
  other.close();
  const base = await copied(sluice, "Copy the base URL for OpenAI clients");
  expect(base).toBe(`http://${listen}/v1`);
  const key = await copied(sluice, "Copy the key");
  expect(await copied(sluice, "Copy the example")).toMatch(/\$SLUICE_API_KEY.*"smollm2"/s);
  await page.getByRole("radio", { name: "Anthropic" }).check();
  await sluice.inspectToTheEnd("api");
  expect(await page.content()).not.toContain(key);

  await sluice.restart();
  await sluice.button("Local API").click();
  await expect(page.getByText("Listening")).toBeVisible();
  const models = (headers = {}) => fetch(`${base}/models`, { headers });
  expect((await models()).status).toBe(401);
  expect(await (await models({ Authorization: `Bearer ${key}` })).json()).toMatchObject({ data: [{ id: "smollm2" }] });
  await serving(sluice).click();
  await expect(page.getByText("Listening")).toBeHidden();
  await expect(models()).rejects.toThrow();
});

test("a chat goes ahead of a client's reply, which the window shows and can stop", async ({ sluice, page }) => {
  await sluice.start("endless", "smollm2");
  await sluice.call("API.SetAccess", { listen: "127.0.0.1:0" });
  await sluice.button("Local API").click();
  await serving(sluice).click();
  await page.getByRole("switch", { name: "Answer to any name" }).click();
  await expect(page.getByRole("switch", { name: "Answer to any name" })).toBeChecked();
  const base = await copied(sluice, "Copy the base URL for OpenAI clients");
  await sluice.button("Back to the chat").click();
  await sluice.configure({ "Most tokens": "4" });

  const reply = await startLongReply(base, "an-agent's-own-name");
  const badge = sluice.button("API: endless is answering a client");
  await expect(badge).toBeVisible();
  await expect(sluice.button("Stop")).toBeHidden();
  await expect.poll(menuBar(sluice)).toMatchObject({ Working: true, Serving: true, Loaded: "endless" });

  for (const model of ["endless", "smollm2"]) {
    await sluice.call("Models.Select", model);
    await expect(sluice.button(new RegExp(`^Model: ${model}`))).toBeVisible();
    await sluice.ask("Hello.");
    await expect(sluice.reply).toContainText("to first token");
    await expect(badge).toBeVisible();
    const { chunks } = reply;
    await expect.poll(() => reply.chunks).toBeGreaterThan(chunks);
    expect(reply.ended).toBe(false);
  }
  await expect(sluice.button("Model: smollm2, not loaded")).toBeVisible();
  await sluice.inspect("api-chat");

  await badge.click();
  await sluice.inspect("api-busy");
  await sluice.button("Stop the clients’ requests").click();
  await expect.poll(() => reply.ended).toBe(true);
  await expect.poll(menuBar(sluice)).toMatchObject({ Working: false, Serving: false, Loaded: "endless" });

  const next = await startLongReply(base, "endless");
  await sluice.call("Models.Unload");
  await expect.poll(() => next.ended).toBe(true);
  await expect.poll(menuBar(sluice)).toMatchObject({ Working: false, Loaded: "" });
});
