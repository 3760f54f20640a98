import { effect } from "@preact/signals";
import { render } from "preact";
import { on } from "./bridge";
import { App } from "./frame/App";
import { onMac } from "./keys";
import { listenToWindow } from "./shortcuts";
import { app, attempt, connect, fatal, go } from "./state/app";
import { catchUp, focusComposer, followReplies, newChat } from "./state/chat";
import { relist } from "./state/history";
import { followFirstStart, receiveDrop } from "./state/imports";
import "./styles/base.css";
import "./styles/frame.css";
import "./styles/chat.css";
import "./styles/markdown.css";
import "./styles/pages.css";

const views = { chat: focusComposer, "new-chat": newChat, import: () => go("models"), settings: () => go("settings") };

function followAppearance(): void {
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const { appearance } = app.value.settings;
    document.documentElement.dataset.theme =
      appearance === "system" ? (systemDark.matches ? "dark" : "light") : appearance;
  };
  effect(apply);
  systemDark.addEventListener("change", apply);
}

document.documentElement.classList.toggle("mac", onMac);
followReplies();
await connect();
if (!fatal.value) {
  followAppearance();
  followFirstStart();
  listenToWindow();
  on("open", (view) => views[view]());
  on("drop", receiveDrop);
  // The command keeps its chats in the same place.
  addEventListener("focus", () => attempt(catchUp()));
  void relist();
}
render(<App />, document.body);
