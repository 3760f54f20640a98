// The open conversation, and the replies that are streaming into any.
//
// Go stores a message before the page shows it. A reply's updates may come before the thread that holds it, so they are
// kept apart, by the reply's id, and laid over its turn when it is drawn.

import { batch, computed, type Signal, signal } from "@preact/signals";
import { type Attachment, Chats, type Conversation, on, type Progress, type Thread, type Turn } from "../bridge";
import { awaitedHost } from "../format";
import { app, attempt, fail, go, selectedModel, toast } from "./app";
import { draft, editDraft, emptyDraft, openID, restoreDraft } from "./draft";
import { listing, relist } from "./history";

export interface Live {
  content: string;
  reasoning: string;
  progress?: Progress;
  /** Set while the guard, or that of another machine of a split, holds the reply. Any other news ends that. */
  pause?: Progress;
  /** The reply as it was saved, once it has ended. */
  turn?: Turn;
}

const blank: Thread = {
  conversation: {
    id: "",
    title: "",
    model: "",
    system: "",
    sampling: {},
    max_tokens: 0,
    thinking: "",
    pinned: false,
    created: 0,
    updated: 0,
    drop_oldest: false,
  },
  turns: [],
};

export const thread = signal(blank);
/** The message that a search found, to scroll to. */
export const sought = signal("");
export const editing = signal("");
/** Counts the requests to put the caret in the message field. */
export const focusRequests = signal(0);

const asking = signal(false);
const lives = new Map<string, Signal<Live | undefined>>();
/** Counts the changes of conversation or branch, so that a slow answer cannot undo a later one. */
let moves = 0;

export function liveOf(id: string): Signal<Live | undefined> {
  const live = lives.get(id) ?? signal(undefined);
  lives.set(id, live);
  return live;
}

export const runningReply = computed(() => app.value.replies.find((reply) => reply.conversation === openID.value)?.id);
export const busy = computed(() => asking.value || runningReply.value !== undefined);

export const canSend = computed(() => {
  const { text, attached } = draft.value;
  const hasContent = text.trim() !== "" || attached.length > 0;
  return hasContent && attached.every((one) => one.file) && selectedModel.value !== "" && !busy.value;
});

function show(shown: Thread): void {
  batch(() => {
    const settled = (turn: Turn) => (turn.status === "running" ? (lives.get(turn.id)?.value?.turn ?? turn) : turn);
    thread.value = { ...shown, turns: shown.turns.map(settled) };
    openID.value = shown.conversation.id;
    editing.value = "";
  });
}

async function move(fetching: Promise<Thread>): Promise<void> {
  const ticket = ++moves;
  const fetched = await fetching;
  if (ticket === moves) show(fetched);
}

export function focusComposer(): void {
  go("chat");
  focusRequests.value++;
}

export function newChat(): void {
  moves++;
  if (openID.value) show(blank);
  focusComposer();
}

export async function openChat(id: string, message = ""): Promise<void> {
  sought.value = message;
  await move(message ? Chats.Branch(message) : Chats.Thread(id));
  focusComposer();
}

/** Shows what the command has added meanwhile. */
export async function catchUp(): Promise<void> {
  await relist();
  const listed = listing.value?.items.find((item) => item.id === openID.value);
  if (listed && listed.updated > thread.value.conversation.updated && !busy.value && !editing.value) {
    await move(Chats.Thread(listed.id));
  }
}

export function chooseBranch(message: string): void {
  attempt(move(Chats.Branch(message)));
}

/** Resolves to whether the message was stored. */
export async function ask(text: string, attachments: Attachment[], replace = ""): Promise<boolean> {
  if (busy.value) return false;
  const conversation = { ...thread.value.conversation, model: selectedModel.value };
  asking.value = true;
  sought.value = "";
  try {
    await move(Chats.Ask({ conversation, replace, text, attachments }));
    void relist();
    return true;
  } catch (error) {
    fail(error);
    return false;
  } finally {
    asking.value = false;
    focusRequests.value++;
  }
}

export async function send(): Promise<void> {
  if (!canSend.value) return;
  const [id, { text, attached }] = [openID.value, draft.value];
  const files = attached.flatMap((one) => one.file ?? []);
  editDraft(id, () => emptyDraft);
  if (!(await ask(text, files))) restoreDraft(id, text, files);
}

export function regenerate(reply = thread.value.turns.at(-1)): void {
  if (reply?.role === "assistant") void ask("", [], reply.id);
}

export function stop(): void {
  if (runningReply.value) attempt(Chats.Stop(runningReply.value));
}

/** Changes a conversation, which need not be the open one. A new one is saved with its first message. */
export async function configure(id: string, change: Partial<Conversation>): Promise<void> {
  if (id) await Chats.Update({ ...(await Chats.Thread(id)).conversation, ...change });
  if (id === openID.value)
    thread.value = { ...thread.value, conversation: { ...thread.value.conversation, ...change } };
  await relist();
}

export async function remove(id: string, title: string): Promise<void> {
  const wasOpen = id === openID.value;
  await Chats.Delete(id);
  if (wasOpen) newChat();
  const undo = async () => {
    await Chats.Restore(id);
    await Promise.all([relist(), wasOpen && openChat(id)]);
  };
  toast({ text: `Deleted “${title}”`, action: { label: "Undo", run: () => attempt(undo()) } });
  await relist();
}

export async function exportChats(ids: string[], format: "markdown" | "json", title: string): Promise<void> {
  const path = await Chats.Export(ids, format, title);
  if (path) toast({ text: `Saved ${path}` });
}

export function followReplies(): void {
  on("reply", (update) => {
    const live = liveOf(update.id);
    // A page that was reloaded has missed the start, and waits for the whole reply.
    if (!live.value && update.seq > 0 && !update.done) return;
    const stage = update.progress?.stage;
    const pause = stage === "paused" || awaitedHost(stage) ? update.progress : undefined;
    live.value = {
      content: (live.value?.content ?? "") + (update.text ?? ""),
      reasoning: (live.value?.reasoning ?? "") + (update.reasoning ?? ""),
      progress: (pause ? undefined : update.progress) ?? live.value?.progress,
      pause,
    };
    if (!update.done) return;
    const held = thread.value.turns.find((turn) => turn.id === update.id);
    const { content, reasoning } = live.value;
    // A reply that could not be saved stays on the screen, where it can be copied.
    const turn = update.turn ?? (held && { ...held, content, reasoning, status: "failed", error: update.error ?? "" });
    if (!turn) return;
    if (update.turn && update.error) fail(update.error);
    live.value = { content: "", reasoning: "", turn };
    if (held)
      thread.value = { ...thread.value, turns: thread.value.turns.map((other) => (other === held ? turn : other)) };
    void relist();
  });
}
