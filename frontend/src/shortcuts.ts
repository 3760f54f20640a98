// The window's keyboard shortcuts, and the guards that keep the webview on this page.

import { Chats, Shell } from "./bridge";
import { isComposing, onMac } from "./keys";
import { app, attempt, drawerOpen, go, toasts, dismiss, view, wide } from "./state/app";
import { result, showBenchmarks } from "./state/bench";
import { editing, focusComposer, newChat, regenerate, stop } from "./state/chat";
import { attach } from "./state/draft";

export function pickAttachments(): void {
  attempt(
    Chats.PickFiles().then((paths: string[] | null) => {
      attach(paths ?? []);
      focusComposer();
    }),
  );
}

function focusSearch(): void {
  drawerOpen.value = !wide.value;
  requestAnimationFrame(() => document.querySelector<HTMLInputElement>("input[type=search]")?.select());
}

export function toggleExpanded(): void {
  attempt(Shell.SetExpanded(!app.value.settings.expanded));
}

/** Each is pressed with Command, or with Control on Linux. */
export const shortcuts: { key: string; does: string; run: () => void }[] = [
  { key: "n", does: "New chat", run: newChat },
  { key: "f", does: "Search chats", run: focusSearch },
  { key: "l", does: "Go to the message field", run: focusComposer },
  { key: "o", does: "Attach files", run: pickAttachments },
  { key: ".", does: "Stop the reply", run: stop },
  { key: "r", does: "Regenerate the last reply", run: () => regenerate() },
  { key: "i", does: "Models", run: () => go("models") },
  { key: "b", does: "Memory and budget", run: () => go("memory") },
  { key: "t", does: "Benchmarks", run: showBenchmarks },
  { key: "e", does: "Panel or full window", run: toggleExpanded },
  { key: ",", does: "Settings", run: () => go("settings") },
  { key: "q", does: "Quit", run: () => attempt(Shell.Quit()) },
];

/** Esc puts away the innermost thing, and last of all the window. */
function escape(): void {
  if (view.value === "benchmarks" && result.value && !drawerOpen.value) {
    result.value = undefined;
  } else if (drawerOpen.value || editing.value || view.value !== "chat") {
    editing.value = "";
    focusComposer();
  } else {
    attempt(Shell.Hide());
  }
}

function onKeyDown(event: KeyboardEvent): void {
  if (event.defaultPrevented || isComposing(event) || document.querySelector("dialog[open]")) return;
  // On a Mac, Control with a letter moves the caret.
  const command = (onMac ? event.metaKey : event.ctrlKey) && !event.altKey && !event.shiftKey;
  const key = event.key.toLowerCase();
  const undoable = toasts.value.findLast((shown) => shown.action);
  const shortcut = shortcuts.find((one) => one.key === key);
  if (key === "escape") {
    escape();
  } else if (
    command &&
    key === "z" &&
    undoable &&
    !(event.target instanceof HTMLTextAreaElement && event.target.value)
  ) {
    undoable.action?.run();
    dismiss(undoable);
  } else if (!onMac && event.ctrlKey && key === "z") {
    // WebKitGTK leaves this key to the page, and nothing has replaced the call.
    // eslint-disable-next-line @typescript-eslint/no-deprecated
    document.execCommand(event.shiftKey ? "redo" : "undo");
  } else if (command && shortcut) {
    shortcut.run();
  } else {
    return;
  }
  event.preventDefault();
}

function onClick(event: MouseEvent): void {
  const link = event.target instanceof Element && event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  if (event.type !== "contextmenu" && event.button !== 2) attempt(Shell.OpenLink(link.href));
}

/** Whoever brings the window back means to type, and a space would press the button that was clicked last. */
function readyToType(): void {
  const occupied = document.querySelector("dialog[open], [role=menu], input:focus, textarea:focus");
  if (!document.hidden && view.value === "chat" && !occupied && !drawerOpen.value) focusComposer();
}

export function listenToWindow(): void {
  addEventListener("keydown", onKeyDown);
  document.addEventListener("visibilitychange", readyToType);
  // Left alone, the webview would replace this page with a clicked link, one opened from its menu, or a dropped file.
  for (const type of ["click", "auxclick", "contextmenu"] as const) addEventListener(type, onClick);
  for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
}
