// The built page in Chromium, joined to the real bindings, backend and worker through app/internal/window/harness.

import { test as base, expect, type Locator, type Page } from "@playwright/test";
import axe from "axe-core";
import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { executable, type RealModel, root, work } from "./setup";

const origin = "http://localhost";
export const compact = { width: 420, height: 620 };
const large = { width: 1000, height: 700 };

export const longStory = "Write a very long story about a river, in ten chapters.";

/** For comparing a part of a reply with the whole: a cut may leave Markdown's marks unclosed, and so in view. */
export const letters = (text: string) => text.replace(/[^a-z]/gi, "");

interface Line {
  id?: number;
  result?: unknown;
  error?: string;
  event?: string;
  data?: unknown;
}

/** Gives the page what Wails would. */
function injectRuntime(): void {
  const page = window as unknown as Record<string, unknown> & { callGo(name: string, args: unknown[]): unknown };
  const methods = (type: string) =>
    new Proxy(
      {},
      {
        get:
          (_, name: string) =>
          (...args: unknown[]) =>
            page.callGo(`${type}.${name}`, args),
      },
    );
  page.go = { window: new Proxy({}, { get: (_, type: string) => methods(type) }) };
  page.runtime = {
    EventsOn: (name: string, listener: (data: unknown) => void) =>
      addEventListener(`go:${name}`, (event) => listener((event as CustomEvent).detail)),
  };
}

export class Sluice {
  /** The user's home folder, with the data folder inside it. */
  readonly folder = mkdtempSync(join(tmpdir(), "sluice-"));
  readonly home = join(this.folder, "data");
  readonly env: NodeJS.ProcessEnv = {
    PATH: process.env.PATH,
    HOME: this.folder,
    SLUICE_HOME: this.home,
    HF_HUB_OFFLINE: "1",
  };
  /** What the window has asked of the desktop. */
  readonly desktop: unknown[][] = [];
  /** The methods that have been called. */
  readonly called: string[] = [];
  /** Anything that the page tried to fetch from elsewhere, and its uncaught errors. */
  readonly faults: string[] = [];
  /** Ends what a test has started, before its folder goes. */
  readonly afterwards: (() => Promise<void>)[] = [];

  private machine: string[] = [];
  private harness?: ChildProcessWithoutNullStreams;
  private readonly calls = new Map<number, (line: Line) => void>();

  constructor(readonly page: Page) {}

  async prepare(): Promise<void> {
    this.page.on("pageerror", (error) => this.faults.push(error.message));
    await this.page.exposeFunction("callGo", (name: string, args: unknown[]) => this.call(name, ...args));
    await this.page.addInitScript(injectRuntime);
    await this.page.route("**", (route) => {
      const url = new URL(route.request().url());
      if (url.origin === origin) return route.fulfill({ path: join(root, "frontend/dist", url.pathname) });
      this.faults.push(url.href);
      return route.abort();
    });
  }

  /** Starts the app, with these of the real models added to its library. */
  async start(...models: RealModel[]): Promise<void> {
    for (const name of models) {
      mkdirSync(join(this.home, "models"), { recursive: true });
      symlinkSync(join(work, "models", name), join(this.home, "models", name));
    }
    this.harness = spawn(join(work, "harness"), [executable, ...this.machine], { env: this.env });
    this.harness.stderr.pipe(process.stderr);
    createInterface(this.harness.stdout).on("line", (text) => {
      const line = JSON.parse(text) as Line;
      if (line.id !== undefined) this.calls.get(line.id)?.(line);
      else if (line.event === "desktop") this.desktop.push(line.data as unknown[]);
      else
        this.page
          .evaluate(({ event = "", data }) => dispatchEvent(new CustomEvent(`go:${event}`, { detail: data })), line)
          .catch(() => "between pages");
    });
    await this.page.goto(`${origin}/index.html`);
    await expect(this.page.getByRole("main")).toBeVisible();
  }

  async quit(how: "quit" | "kill" = "quit"): Promise<void> {
    const { harness } = this;
    if (!harness) return;
    this.harness = undefined;
    const ended = once(harness, "exit");
    if (how === "kill") harness.kill("SIGKILL");
    else harness.stdin.end();
    await ended;
  }

  async restart(how?: "kill"): Promise<void> {
    await this.quit(how);
    await this.start();
  }

  call(name: string, ...args: unknown[]): Promise<unknown> {
    const id = this.calls.size;
    this.called.push(name);
    return new Promise((resolve, reject) => {
      this.calls.set(id, (line) => (line.error === undefined ? resolve(line.result) : reject(new Error(line.error))));
      this.harness?.stdin.write(`${JSON.stringify({ id, name, args })}\n`);
    });
  }

  /** Has the guard see this machine. The first call must come before the start. */
  async pretend(machine: { Total?: number; Others?: number; Swap?: number; Broken?: boolean }): Promise<void> {
    this.machine = [JSON.stringify(machine)];
    if (this.harness) await this.call("Machine.Pretend", machine);
  }

  drop = (...paths: string[]) => this.call("App.Dropped", paths);
  willPick = (...paths: string[]) => this.call("Desktop.WillPick", paths);
  asked = (method: string) => this.desktop.filter(([name]) => name === method).map(([, argument]) => argument);
  command = (...args: string[]) => execFileSync(executable, args, { env: this.env, input: "" }).toString();
  button = (name: string | RegExp, within: Page | Locator = this.page) =>
    within.getByRole("button", { name, exact: true });

  workers(): number[] {
    const children = execFileSync("pgrep", ["-P", String(this.harness?.pid)]).toString();
    return children.split("\n").filter(Boolean).map(Number);
  }

  write(name: string, content: string | Buffer): string {
    const path = join(this.folder, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
    return path;
  }

  /** Stores conversations whose turns alternate between the user and the model. */
  seed(...chats: { title: string; turns: (string | object)[]; daysAgo?: number }[]): void {
    const conversations = chats.map(({ title, turns, daysAgo = 0 }, number) => {
      const created = Date.now() - daysAgo * 86_400_000 - number;
      const messages = turns.map((turn, at) => ({
        id: `c${number}m${at}`,
        parent: at > 0 ? `c${number}m${at - 1}` : "",
        chosen: true,
        created,
        ...(at % 2 ? { role: "assistant", status: "finished", model: "smollm2" } : { role: "user" }),
        ...(typeof turn === "string" ? { content: turn } : turn),
      }));
      return { id: `c${number}`, title, model: "smollm2", created, updated: created, messages };
    });
    this.command(
      "history",
      "import",
      this.write("seed.json", JSON.stringify({ format: "sluice-conversations", version: 1, conversations })),
    );
  }

  get field(): Locator {
    return this.page.getByRole("textbox", { name: "Message", exact: true });
  }

  get reply(): Locator {
    return this.page.getByRole("article", { name: "Reply" }).last();
  }

  get dialog(): Locator {
    return this.page.getByRole("dialog");
  }

  /** Sends a message, and returns once its reply has begun. */
  async send(text: string): Promise<void> {
    await this.replacingReply(async () => {
      await this.field.fill(text);
      await this.field.press("Enter");
    });
  }

  /** Returns once the reply has some words. */
  async startStory(): Promise<void> {
    await this.send(longStory);
    await expect(this.reply.locator(".markdown")).toContainText(/\w+ \w+/);
  }

  async replacingReply(action: () => Promise<void>): Promise<void> {
    const newest = () => this.page.evaluate(() => [...document.querySelectorAll(".reply")].at(-1)?.id);
    const before = await newest();
    await action();
    await expect.poll(newest).not.toBe(before);
  }

  /** A long prompt on a slow machine may take most of the test's time. */
  async answered(): Promise<string> {
    await expect(this.reply).toHaveAttribute("aria-busy", "false", { timeout: base.info().timeout });
    await expect(this.button("Stop")).toBeHidden();
    return (await this.reply.locator("> .markdown").allInnerTexts()).join();
  }

  async ask(text: string): Promise<string> {
    await this.send(text);
    return this.answered();
  }

  async configure(values: Record<string, string>): Promise<void> {
    await this.button("Chat settings").click();
    for (const [label, value] of Object.entries(values)) await this.dialog.getByLabel(label).fill(value);
    await this.button("Save").click();
    await expect(this.dialog).toBeHidden();
  }

  /** Checks the screen's names, roles and contrast in both themes. SCREENSHOTS names a folder for pictures of it. */
  async inspect(name: string): Promise<void> {
    const { page } = this;
    await page.evaluate(axe.source);
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
      const { violations } = await page.evaluate(() =>
        (window as unknown as { axe: typeof axe }).axe.run({ runOnly: ["wcag2a", "wcag2aa"] }),
      );
      expect(
        violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary ?? ""}`)),
      ).toEqual([]);
      if (!process.env.SCREENSHOTS) continue;
      const own = page.viewportSize() ?? large;
      for (const size of own.width === large.width ? [compact, large] : [own]) {
        await page.setViewportSize(size);
        await page.waitForTimeout(150);
        await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${size.width}-${colorScheme}.png`) });
      }
    }
  }

  /** Inspects a long page in a window that is tall enough for it, since only what is in view is checked. */
  async inspectToTheEnd(name: string): Promise<void> {
    await this.inspect(name);
    for (const size of [
      { width: compact.width, height: 2200 },
      { width: large.width + 1, height: 1300 },
    ]) {
      await this.page.setViewportSize(size);
      await this.inspect(`${name}-whole`);
    }
    await this.page.setViewportSize(large);
  }
}

export const test = base.extend<{ sluice: Sluice }>({
  sluice: async ({ page }, use) => {
    const sluice = new Sluice(page);
    await sluice.prepare();
    await use(sluice);
    await sluice.quit();
    await Promise.all(sluice.afterwards.map((end) => end()));
    rmSync(sluice.folder, { recursive: true });
    expect(sluice.faults).toEqual([]);
  },
});

export { expect };
