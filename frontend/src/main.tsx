import { render } from "preact";
import { App } from "./App";
import { Chat } from "./chat";
import { wailsBridge } from "./wails";
import "./window.css";
import "./transcript.css";

render(<App chat={new Chat(wailsBridge)} openURL={wailsBridge.openURL} />, document.body);
