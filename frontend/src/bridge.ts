// What the page needs from Go. Wails generates types only for arguments and results, so those that travel in events
// are written here, after Update in app/stream.go.

import type { backend, generate, main } from "../wailsjs/go/models";

export type Model = backend.Model;
export type Message = generate.Message;
export type Library = main.Library;

export interface Progress {
  stage: string;
  done: number;
  total: number;
}

export interface Loaded {
  name: string;
  backend: string;
  budget: number;
  /** Null for a dense model. */
  resident_share: number | null;
  notes: string[] | null;
}

/** A null figure was not measured. */
export interface Result {
  finish_reason: string;
  ttft_ms: number | null;
  decode_tps: number | null;
  cache_hit_rate: number | null;
}

export interface Update {
  id: string;
  seq: number;
  text?: string;
  progress?: Progress;
  loaded?: Loaded;
  done?: boolean;
  result?: Result;
  error?: string;
}

/** `load` and `send` resolve once Go has queued the request; its outcome arrives as updates. */
export interface Bridge {
  library: () => Promise<Library>;
  load: (id: string, model: string) => Promise<void>;
  send: (id: string, model: string, messages: Message[]) => Promise<void>;
  stop: (id: string) => Promise<void>;
  onUpdate: (listener: (update: Update) => void) => void;
  openURL: (url: string) => void;
}
