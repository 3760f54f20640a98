import { join } from "node:path";
import { copyCheckpoint, endless } from "./copies";
import { freeAddresses, Machine } from "./machine";
import { tiny } from "./setup";
import { expect, test } from "./sluice";

test("a split model answers, outlives a lost machine, and can be made whole", async ({ sluice, page }) => {
  const checkpoint = copyCheckpoint(tiny("olmoe"), join(sluice.folder, "endless"), endless);
  const other = new Machine(sluice, "other", checkpoint);
  const hosts = await freeAddresses(2);
  sluice.command("import", checkpoint, "--name", "tiny");
  sluice.command("split", "tiny", "--hosts", hosts.join(), "--rank", "0");
  await other.follow(hosts);
  await sluice.start();

  // With bounded KV and no end token, a reply lasts until something stops it.
  await sluice.call("Memory.SetWindow", 64);
  await sluice.configure({ Temperature: "1", Seed: "1" });
  await sluice.send("Hello");
  const text = sluice.reply.locator("> .markdown");
  await expect(text).toContainText(/\w/);
  await other.kill();
  await expect(sluice.reply.getByRole("alert")).toContainText(`The split has lost ${hosts[1]}`);
  await expect(text).toContainText(/\w/);

  await other.follow(hosts);
  await sluice.configure({ "Most tokens": "12" });
  await sluice.replacingReply(() => sluice.button("Retry").click());
  const reply = await sluice.answered();
  await expect(sluice.reply).toContainText("tokens/s");

  await sluice.button(/^Memory: /).click();
  await expect(page.getByRole("list", { name: "Split over 2 computers" }).getByRole("listitem")).toHaveText([
    `${hosts[0]} (this computer)Layer 1`,
    `${hosts[1]}Layer 2`,
  ]);
  await expect(page.getByRole("img", { name: /^1 layer,/ })).toBeVisible();
  await expect(page.getByRole("region", { name: "Limits" })).toContainText("For this computer’s layers alone");
  await sluice.inspect("split-memory");

  await sluice.button("Models").click();
  const library = page.getByRole("list", { name: "Library" });
  await expect(library).toContainText(`Split over ${hosts[0]} (this computer), ${hosts[1]}.`);
  await sluice.inspect("split-models");
  await sluice.button("Stop splitting tiny").click();
  await sluice.button("Stop splitting", sluice.dialog).click();
  await expect(library).not.toContainText("Split over");
  await other.kill();
  await sluice.button("Back to the chat").click();
  await sluice.replacingReply(() => sluice.button("Regenerate").click());
  expect(await sluice.answered()).toBe(reply);
  await expect(sluice.reply).toContainText("tokens/s");
});
