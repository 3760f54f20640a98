// What Go says of the app, and where in it the user is.

import { computed, signal } from "@preact/signals";
import { type Gauge, messageOf, Models, on, Shell, type State } from "../bridge";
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

export const view = signal<"chat" | "models" | "settings">("chat");
export const wide = signal(wideQuery.matches);
export const drawerOpen = signal(false);
export const memoryOpen = signal(false);
export const gauge = signal<Gauge | undefined>(undefined);

export const usableModels = computed(() => app.value.models.filter((model) => !model.problem));

/** The model that the next message goes to. One whose disk is unplugged stays chosen. */
export const selectedModel = computed(() => {
  const { models, settings } = app.value;
  return models.some((model) => model.name === settings.model) ? settings.model : (usableModels.value[0]?.name ?? "");
});

/** The budget that a model would be loaded with now. */
export const budget = computed(
  () => app.value.settings.budget || (app.value.loaded?.budget ?? gauge.value?.default_budget ?? 0),
);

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

/** Drawing is most of what an idle window costs, so other apps' memory must move by a hundredth of the whole. */
function looksTheSame(shown: Gauge, now: Gauge): boolean {
  const near = (step: number, ...keys: Exclude<keyof Gauge, "short">[]) =>
    keys.every((key) => Math.abs(shown[key] - now[key]) < step);
  return (
    shown.short === now.short &&
    near(2 ** 23, "dense", "experts", "kv", "working", "swap") &&
    near(now.total / 100, "free", "default_budget")
  );
}

export async function readGauge(): Promise<void> {
  const reading = await Models.Gauge().catch(() => undefined);
  if (memoryOpen.value || !reading || !gauge.value || !looksTheSame(gauge.value, reading)) gauge.value = reading;
}

export async function connect(): Promise<void> {
  wideQuery.addEventListener("change", () => {
    wide.value = wideQuery.matches;
    drawerOpen.value = false;
  });
  on("state", accept);
  try {
    const state = await Shell.State();
    await readGauge();
    accept(state);
  } catch (error) {
    fatal.value = messageOf(error);
    return;
  }
  addEventListener("focus", () => attempt(Shell.State()));
  computed(() => JSON.stringify([app.value.loaded, app.value.replies])).subscribe(() => void readGauge());
  setInterval(() => document.hidden || void readGauge(), 3000);
}
