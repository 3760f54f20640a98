import { render } from "preact";
import { on } from "./bridge";
import { App } from "./frame/App";
import { onMac } from "./keys";
import { listenToWindow } from "./shortcuts";
import { attempt, connect, fatal, go } from "./state/app";
import { followMeasurements } from "./state/bench";
import { catchUp, focusComposer, followReplies, newChat } from "./state/chat";
import { relist } from "./state/history";
import { followFirstStart, receiveDrop } from "./state/imports";
import { followMemory } from "./state/memory";
import { followAppearance } from "./state/theme";
import "./styles/base.css";
import "./styles/frame.css";
import "./styles/chat.css";
import "./styles/markdown.css";
import "./styles/pages.css";
import "./styles/memory.css";
import "./styles/bench.css";
import "./styles/api.css";

const views = {
  chat: focusComposer,
  "new-chat": newChat,
  import: () => go("models"),
  memory: () => go("memory"),
  settings: () => go("settings"),
};

document.documentElement.classList.toggle("mac", onMac);
followReplies();
await connect();
if (!fatal.value) {
  followAppearance();
  await followMemory();
  followFirstStart();
  followMeasurements();
  listenToWindow();
  on("open", (view) => views[view]());
  on("drop", receiveDrop);
  // The command keeps its chats in the same place.
  addEventListener("focus", () => attempt(catchUp()));
  void relist();
}
render(<App />, document.body);
