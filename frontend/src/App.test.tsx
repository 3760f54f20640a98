import { act, cleanup, fireEvent, render, screen } from "@testing-library/preact";
import { afterEach, describe, expect, test, vi } from "vitest";
import { App } from "./App";
import type { Bridge, Library, Loaded, Model, Result, Update } from "./bridge";
import { Chat } from "./chat";

const model = (name: string, problem = ""): Model => ({ name, problem, model_type: "granitemoe", bytes: 2 ** 30 });
const loaded: Loaded = { name: "granite", backend: "cpu", budget: 400 * 2 ** 20, resident_share: 0.42, notes: null };
const measured: Result = { finish_reason: "stop", decode_tps: 31.26, ttft_ms: 180, cache_hit_rate: 0.874 };
const unmeasured: Result = { finish_reason: "stop", decode_tps: null, ttft_ms: null, cache_hit_rate: null };

const settle = () => act(() => new Promise<void>((resolve) => setTimeout(resolve)));
const field = () => screen.getByRole<HTMLTextAreaElement>("textbox", { name: "Message" });
const lastReply = () => screen.getAllByRole("article", { name: "Reply" }).at(-1) as HTMLElement;

/** Opens the window over a fake of the Go side. */
async function open(library: Partial<Library> = {}) {
  let deliver: (update: Update) => void;
  const ids: string[] = [];
  const counts = new Map<string, number>();
  const begin = (id: string) => Promise.resolve(void ids.push(id));
  const go = {
    library: vi.fn<Bridge["library"]>().mockResolvedValue({
      models: [model("granite"), model("olmoe")],
      preselected: "",
      ...library,
    }),
    load: vi.fn<Bridge["load"]>(begin),
    send: vi.fn<Bridge["send"]>(begin),
    stop: vi.fn<Bridge["stop"]>().mockResolvedValue(),
    openURL: vi.fn<Bridge["openURL"]>(),
    onUpdate: (listener: (update: Update) => void) => (deliver = listener),
    ids,
    /** Sends the next update of a request, by default the newest. */
    async emit(update: Partial<Update>, id = ids.at(-1) ?? "") {
      const seq = counts.get(id) ?? 0;
      counts.set(id, seq + 1);
      await act(() => deliver({ id, seq, ...update }));
    },
  };
  render(<App chat={new Chat(go)} openURL={go.openURL} />);
  await settle();
  return go;
}

function type(text: string) {
  fireEvent.input(field(), { target: { value: text } });
}

async function press(key: string, more: KeyboardEventInit = {}) {
  const unhandled = fireEvent.keyDown(field(), { key, ...more });
  await settle();
  return unhandled;
}

async function click(name: string) {
  fireEvent.click(screen.getByRole("button", { name }));
  await settle();
}

async function say(text: string) {
  type(text);
  await press("Enter");
}

afterEach(cleanup);

describe("a reply", () => {
  test("shows loading, reading, the growing text and then its figures", async () => {
    const go = await open();
    await say("Why?");
    expect(field().value).toBe("");
    await go.emit({ progress: { stage: "loading", done: 1, total: 4 } });
    expect(screen.getByRole("progressbar", { name: "Loading" })).toHaveProperty("value", 0.25);
    await go.emit({ loaded });
    expect(screen.queryByRole("progressbar")).toBeNull();
    screen.getByText("CPU · 400 MiB budget · 42% of experts resident");
    await go.emit({ progress: { stage: "reading", done: 3, total: 4 } });
    expect(screen.getByRole("progressbar", { name: "Reading the prompt" })).toHaveProperty("value", 0.75);
    await go.emit({ text: "Be" });
    expect(lastReply().textContent.trim()).toBe("Be");
    await go.emit({ text: "cause.", done: true, result: measured });
    screen.getByText("Because.");
    screen.getByText("31.3 tokens/s · 180 ms to first token · 87% hit rate");
  });

  test("leaves out what was not measured", async () => {
    const go = await open();
    await say("Why?");
    await go.emit({ loaded: { ...loaded, resident_share: null }, text: "No.", done: true, result: unmeasured });
    expect(lastReply().textContent.trim()).toBe("No.");
    screen.getByText("CPU · 400 MiB budget");
  });

  test("takes each update once and in sequence", async () => {
    const go = await open();
    await say("Spell it");
    await go.emit({ seq: 0, text: "a" });
    await go.emit({ seq: 2, text: "c", done: true, result: unmeasured });
    await go.emit({ seq: 0, text: "a" });
    await go.emit({ seq: 1, text: "b" });
    expect(lastReply().textContent.trim()).toBe("abc");
  });

  test("stops on Escape, keeps its text and joins the next request", async () => {
    const go = await open();
    await say("Count");
    await go.emit({ loaded, text: "1 2" });
    await press("Escape");
    expect(go.stop).toHaveBeenCalledExactlyOnceWith(go.ids[0]);
    await go.emit({ text: " 3", done: true, result: { ...unmeasured, finish_reason: "cancelled" } });
    screen.getByText("Stopped");
    await say("Go on");
    expect(go.send).toHaveBeenLastCalledWith(go.ids[1], "granite", [
      { role: "user", content: "Count" },
      { role: "assistant", content: "1 2 3" },
      { role: "user", content: "Go on" },
    ]);
  });

  test("is not stopped before Go has queued it", async () => {
    const go = await open();
    let queued = () => {};
    go.send.mockReturnValue(new Promise((resolve) => (queued = resolve)));
    await say("Count");
    await click("Stop");
    expect(go.stop).not.toHaveBeenCalled();
    queued();
    await settle();
    expect(go.stop).toHaveBeenCalledOnce();
  });

  test("is dropped by a new chat, which keeps the draft", async () => {
    const go = await open();
    await say("Old");
    type("New");
    await click("New chat");
    expect(go.stop).toHaveBeenCalledWith(go.ids[0]);
    await press("Enter");
    await go.emit({ text: "stale", done: true }, go.ids[0]);
    expect(screen.getByRole("log").textContent).not.toMatch(/Old|stale/);
    expect(go.send).toHaveBeenLastCalledWith(go.ids[1], "granite", [{ role: "user", content: "New" }]);
  });
});

describe("a failure", () => {
  test("reads as a sentence and can be retried without losing typed text", async () => {
    const go = await open();
    await say("Why?");
    type("Next");
    await go.emit({ loaded, text: "Bec" });
    await go.emit({ done: true, error: "the worker crashed" });
    expect(screen.getByRole("alert").textContent).toContain("The worker crashed.");
    expect(screen.queryByText(/budget/)).toBeNull();
    await click("Retry");
    expect(go.send).toHaveBeenLastCalledWith(go.ids[1], "granite", [{ role: "user", content: "Why?" }]);
    expect(screen.queryByRole("alert")).toBeNull();
    expect(field().value).toBe("Next");
  });

  test("of the call itself lets the message be edited", async () => {
    const go = await open();
    go.send.mockRejectedValue("the prompt is too long");
    await say("Long");
    type("More");
    await click("Edit message");
    expect(field().value).toBe("Long\n\nMore");
  });

  test("leaves its unanswered turn out of the next request", async () => {
    const go = await open();
    await say("First");
    await go.emit({ done: true, error: "no" });
    await say("Second");
    expect(go.send).toHaveBeenLastCalledWith(go.ids[1], "granite", [{ role: "user", content: "Second" }]);
  });

  test("to load the preselected model can be retried", async () => {
    const go = await open({ preselected: "olmoe" });
    await go.emit({ done: true, error: "the budget is too small" });
    await click("Retry");
    expect(go.load.mock.calls.map(([, name]) => name)).toEqual(["olmoe", "olmoe"]);
  });
});

describe("the library", () => {
  test("when empty gives the import command, and is read again on return", async () => {
    const go = await open({ models: [] });
    screen.getByText(/^sluice import /);
    await say("Hello");
    expect(field().value).toBe("Hello");
    go.library.mockResolvedValue({ models: [model("broken", "no manifest"), model("olmoe")], preselected: "" });
    window.dispatchEvent(new Event("focus"));
    await settle();
    await press("Enter");
    expect(go.send).toHaveBeenCalledExactlyOnceWith(go.ids[0], "olmoe", [{ role: "user", content: "Hello" }]);
  });

  test("loads a chosen model in place of the one that is loading", async () => {
    const go = await open({ preselected: "granite" });
    fireEvent.change(screen.getByRole("combobox", { name: "Model" }), { target: { value: "olmoe" } });
    await settle();
    expect(go.stop).toHaveBeenCalledExactlyOnceWith(go.ids[0]);
    expect(go.load).toHaveBeenLastCalledWith(go.ids[1], "olmoe");
  });
});

describe("the keyboard", () => {
  test.each([{ shiftKey: true }, { isComposing: true }, { keyCode: 229 }])("leaves Enter alone with %o", async (how) => {
    const go = await open();
    type("にほん");
    expect(await press("Enter", how)).toBe(true);
    expect(go.send).not.toHaveBeenCalled();
  });

  test("neither sends during a reply nor stops it from an input method", async () => {
    const go = await open();
    await say("One");
    await say("Two");
    await press("Escape", { isComposing: true });
    expect(go.send).toHaveBeenCalledOnce();
    expect(go.stop).not.toHaveBeenCalled();
    expect(field().value).toBe("Two");
  });
});

describe("the page", () => {
  test("keeps HTML as text, fetches no image and links only to the web", async () => {
    const go = await open();
    const html = '<script>x()</script> <img src="cat.png" onerror="x()">';
    await say(`**${html}**`);
    await go.emit({ text: `${html}\n\n![a <cat>](https://example.com/cat.png) [run](javascript:x()) [up](/) main.py` });
    expect(screen.getByRole("article", { name: "You" }).textContent).toBe(`**${html}**`);
    expect(lastReply().textContent).toContain(html);
    expect(lastReply().textContent).toContain("[a <cat>]");
    expect(screen.getByRole("log").querySelector("script, img, a, strong, cat")).toBeNull();
  });

  test("shows a code block before its fence closes", async () => {
    const go = await open();
    await say("Code");
    await go.emit({ text: "```html\n<b>\n  *x*" });
    expect(lastReply().querySelector("pre")?.textContent.trim()).toBe("<b>\n  *x*");
  });

  test("is never left for a link or a dropped file", async () => {
    const go = await open();
    await say("Link");
    await go.emit({ text: "[**docs**](https://example.com/a)" });
    expect(fireEvent.click(screen.getByText("docs"))).toBe(false);
    expect(go.openURL).toHaveBeenCalledExactlyOnceWith("https://example.com/a");
    for (const type of ["dragover", "drop"]) {
      expect(field().dispatchEvent(new Event(type, { bubbles: true, cancelable: true }))).toBe(false);
    }
  });
});
