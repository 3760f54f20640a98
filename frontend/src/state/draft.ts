// What the user has typed and attached but not sent. Each conversation keeps its own; "" is the new one's.

import { computed, signal } from "@preact/signals";
import { type Attachment, Chats } from "../bridge";
import { baseName } from "../format";
import { fail, selectedModel } from "./app";

export interface Attached {
  key: number;
  name: string;
  /** Undefined while the file is being read. */
  file?: Attachment;
}

export interface Draft {
  text: string;
  attached: Attached[];
}

export const emptyDraft: Draft = { text: "", attached: [] };
const drafts = signal<Record<string, Draft>>({});
let attachedSoFar = 0;
let counting = Promise.resolve();

export const openID = signal("");
export const draft = computed(() => drafts.value[openID.value] ?? emptyDraft);

export function editDraft(id: string, edit: (draft: Draft) => Partial<Draft>): void {
  const before = drafts.value[id] ?? emptyDraft;
  drafts.value = { ...drafts.value, [id]: { ...before, ...edit(before) } };
}

/** Puts a message back, ahead of anything typed since. */
export function restoreDraft(id: string, text: string, files: Attachment[]): void {
  editDraft(id, (now) => ({
    text: [text, now.text].filter(Boolean).join("\n\n"),
    attached: [...files.map((file) => ({ key: ++attachedSoFar, name: file.name, file })), ...now.attached],
  }));
}

export function detach(id: string, key: number): void {
  editDraft(id, ({ attached }) => ({ attached: attached.filter((other) => other.key !== key) }));
}

export function attach(paths: string[]): void {
  const id = openID.value;
  // One at a time, since a PDF reader or a tokenizer takes much memory.
  let earlier = Promise.resolve();
  for (const path of paths) {
    const key = ++attachedSoFar;
    editDraft(id, ({ attached }) => ({ attached: [...attached, { key, name: baseName(path) }] }));
    earlier = earlier.then(() => read(id, key, path));
  }
}

async function read(id: string, key: number, path: string): Promise<void> {
  const show = (file: Attachment) =>
    editDraft(id, ({ attached }) => ({ attached: attached.map((one) => (one.key === key ? { ...one, file } : one)) }));
  try {
    const file = await Chats.Attach(path);
    show(file);
    // Counting waits for any reply, so the file can be sent without its count.
    counting = counting.then(async () => {
      const tokens = await Chats.CountTokens(selectedModel.value, file.text).catch(() => undefined);
      show({ ...file, tokens });
    });
  } catch (error) {
    detach(id, key);
    fail(error);
  }
}
