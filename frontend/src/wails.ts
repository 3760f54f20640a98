import { Library, Load, Send, Stop } from "../wailsjs/go/main/Window";
import type { Bridge, Update } from "./bridge";

/** The part that we use of the runtime that Wails injects into the page. */
declare const runtime: {
  EventsOn(name: string, listener: (data: string) => void): void;
  BrowserOpenURL(url: string): void;
};

/** Wails refuses a URL with any of these characters, which ordinary addresses (Wikipedia's, for one) do hold. */
const refusedByWails = /[;|`$\\<>*{}[\]()~!]/g;

export const wailsBridge: Bridge = {
  library: Library,
  load: Load,
  send: Send,
  stop: Stop,
  onUpdate: (listener) => runtime.EventsOn("update", (data) => listener(JSON.parse(decodeURIComponent(data)) as Update)),
  openURL: (url) =>
    runtime.BrowserOpenURL(url.replace(refusedByWails, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`)),
};
