// What Go says of the app, and where in it the user is.

import { computed, signal } from "@preact/signals";
import { messageOf, on, Shell, type State } from "../bridge";
import { sentence } from "../format";

/** The sidebar stays open from this width, in step with frame.css. */
const wideQuery = matchMedia("(min-width: 720px)");

const received = signal<State | undefined>(undefined);
export const fatal = signal("");
/** Nothing reads it before connect has succeeded. */
export const app = computed(() => {
  if (!received.value) throw new Error("the state has not arrived");
  return received.value;
});

export const view = signal<"chat" | "models" | "memory" | "benchmarks" | "api" | "settings">("chat");
export const wide = signal(wideQuery.matches);
export const drawerOpen = signal(false);

export const usableModels = computed(() => app.value.models.filter((model) => !model.problem));

/** The model that the next message goes to. One whose disk is unplugged stays chosen. */
export const selectedModel = computed(() => {
  const { models, settings } = app.value;
  return models.some((model) => model.name === settings.model) ? settings.model : (usableModels.value[0]?.name ?? "");
});

/** The hosts that a model loads on, or undefined if it loads whole. A model may be called "constructor". */
export function hostsOf(model: string): string[] | undefined {
  const { splits } = app.value;
  return Object.hasOwn(splits, model) ? splits[model] : undefined;
}

export function go(to: typeof view.value): void {
  view.value = to;
  drawerOpen.value = false;
}

export interface Toast {
  text: string;
  failure?: boolean;
  action?: { label: string; run: () => void };
}

export const toasts = signal<Toast[]>([]);

/** A failure stays until it is dismissed, or the next one comes. */
export function toast(shown: Toast): void {
  toasts.value = [...toasts.value.filter((other) => other.action ?? other.failure !== shown.failure).slice(-2), shown];
  if (!shown.failure) setTimeout(() => dismiss(shown), shown.action ? 12_000 : 4_000);
}

export function dismiss(shown: Toast): void {
  toasts.value = toasts.value.filter((other) => other !== shown);
}

export function fail(error: unknown): void {
  toast({ text: sentence(messageOf(error)), failure: true });
}

/** Lets work run on, and shows its failure. */
export function attempt(work: Promise<unknown>): void {
  work.catch(fail);
}

function accept(state: State): void {
  if (state.version < (received.value?.version ?? 0)) return;
  received.value = state;
}

export async function connect(): Promise<void> {
  wideQuery.addEventListener("change", () => {
    wide.value = wideQuery.matches;
    drawerOpen.value = false;
  });
  on("state", accept);
  try {
    accept(await Shell.State());
  } catch (error) {
    fatal.value = messageOf(error);
    return;
  }
  addEventListener("focus", () => attempt(Shell.State()));
}
