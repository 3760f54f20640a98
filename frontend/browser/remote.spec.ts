import { Machine } from "./machine";
import { expect, type Sluice, test } from "./sluice";

const key = "a-key-that-is-never-shown";

async function lookUp(sluice: Sluice, url: string): Promise<void> {
  await sluice.call("App.Open", "import");
  await sluice.page.getByLabel("a pack’s URL").fill(url);
  await sluice.page.keyboard.press("Enter");
}

async function greedyReply(sluice: Sluice): Promise<string> {
  await sluice.call("App.Open", "new-chat");
  await expect(sluice.reply).toBeHidden();
  await sluice.configure({ Temperature: "0", "Most tokens": "12" });
  const text = await sluice.ask("Hello");
  await expect(sluice.reply).toContainText("tokens/s");
  return text;
}

test("a pack on a server is imported, used and made local, and then needs no server", async ({ sluice, page }) => {
  const server = new Machine(sluice, "server");
  const url = await server.share(key);
  await sluice.start();

  await lookUp(sluice, url);
  await expect(sluice.dialog.getByRole("alert")).toContainText(/401.*the server's key/);
  await expect(page.getByLabel("Key, if")).toBeFocused();
  await page.keyboard.type(key);
  await sluice.inspect("remote-key");
  await page.keyboard.press("Enter");
  await expect(sluice.dialog).toContainText(/Download\d.*On the server\d/);
  await expect(page.getByLabel("Precision")).toBeHidden();
  const facts = await sluice.dialog.locator(".facts").innerText();
  await page.getByLabel("Keep on this disk").selectOption("25");
  await expect(sluice.dialog.locator(".facts")).not.toHaveText(facts, { useInnerText: true });
  await sluice.inspect("remote-preview");
  await sluice.button("Import", sluice.dialog).click();
  const library = page.getByRole("list", { name: "Library" });
  await expect(library).toContainText(/tiny.*remote: .+ here, .+ on a server/);
  expect(JSON.stringify(await sluice.call("Shell.State"))).not.toContain(key);
  await sluice.inspect("remote-models");

  const reply = await greedyReply(sluice);
  await sluice.button(/^Memory: /).click();
  const tiers = page.getByRole("region", { name: "Where experts come from" });
  await expect(tiers).toContainText(/Memory100%This disk0% · \d+ KiB readDisk cache0% · 0 MiB readNetwork0% · [1-9]/);
  await expect(page.getByRole("list", { name: "Sources" })).toContainText(new RegExp(`${url}Working · .+/s`));
  await sluice.inspect("remote-memory");

  await page.keyboard.press("ControlOrMeta+t");
  await expect(page.getByRole("main")).toContainText("would time the network");
  await expect(sluice.button("Run benchmark")).toBeDisabled();
  await expect(sluice.button("Tune")).toBeDisabled();
  await sluice.inspect("remote-benchmarks");

  await sluice.button("Show models…").click();
  await sluice.button("Make local: tiny").click();
  await expect(sluice.dialog).toContainText(/This takes \d.+ free/);
  await sluice.inspect("remote-make-local");
  await sluice.button("Make local", sluice.dialog).click();
  await expect(library).toContainText("now wholly on this disk");
  await expect(page.getByRole("main")).not.toContainText(/remote|must be reachable/);

  await server.kill();
  expect(await greedyReply(sluice)).toBe(reply);
  await sluice.button(/^Memory: /).click();
  await expect(page.getByRole("img", { name: /^2 layers/ })).toBeVisible();
  await expect(tiers).toBeHidden();
});

test("making a model local outlasts a cancel and a dead source", async ({ sluice, page }) => {
  const [server, mirror] = [new Machine(sluice, "server"), new Machine(sluice, "mirror")];
  const [url, mirrorURL] = await Promise.all([server.share(), mirror.share(key)]);
  await sluice.start();
  await lookUp(sluice, `${url.replace("//", "//ann:secret@")}?token=secret`);
  await expect(sluice.dialog).toContainText(`Source${url}Model`);
  await expect(page.getByLabel("a pack’s URL")).toHaveValue("");
  await sluice.button("Import", sluice.dialog).click();
  await sluice.button("Load tiny").click();
  await expect(sluice.button("Unload tiny")).toBeVisible();
  expect(JSON.stringify(await sluice.call("Shell.State"))).not.toContain("secret");
  await sluice.button("Unload tiny").click();
  await expect(sluice.button("Load tiny")).toBeVisible();

  // The load has filled the disk cache, which would spare the fetch its server.
  await sluice.call("App.Open", "settings");
  const cache = page.getByRole("region", { name: "Remote models" });
  await expect(cache).toContainText(/In use: (0\.|[1-9])/);
  await cache.getByLabel("Size cap").fill("2");
  await page.keyboard.press("Enter");
  await expect.poll(() => sluice.call("Shell.State")).toMatchObject({ settings: { remote_cache: 2 ** 31 } });
  await sluice.inspect("remote-settings");
  await sluice.button("Clear the disk cache").click();
  await expect(cache).toContainText("In use: 0 MiB");
  await cache.getByRole("switch").click();
  await expect(cache.getByLabel("Size cap")).toBeHidden();

  server.freeze();
  await sluice.button("Models").click();
  await sluice.button("Make local: tiny").click();
  await sluice.button("Make local", sluice.dialog).click();
  await expect(page.getByRole("progressbar", { name: "Downloading" })).toBeVisible();
  await sluice.button("Cancel making tiny local").click();
  await expect(sluice.button("Resume making tiny local")).toBeFocused();
  await server.kill();
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText(url);
  await sluice.inspect("remote-dead");

  await sluice.button("Sources of tiny").click();
  await page.getByLabel("URL of the same pack").fill(mirrorURL);
  await sluice.button("Add").click();
  await expect(sluice.dialog.getByRole("alert")).toContainText("the server's key");
  await page.getByLabel("Key, if").fill(key);
  await sluice.button("Add").click();
  await expect(sluice.dialog.getByRole("listitem")).toHaveText([url, mirrorURL]);
  await expect(page.getByLabel("Key, if")).toHaveValue("");
  await sluice.inspect("remote-sources");
  await sluice.button(`Remove ${url}`).click();
  await expect(sluice.dialog.getByRole("listitem")).toHaveText([mirrorURL]);
  await sluice.button("Done").click();
  await sluice.button("Retry making tiny local").click();
  await expect(page.getByRole("list", { name: "Library" })).toContainText("now wholly on this disk");
});
