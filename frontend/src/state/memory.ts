// Readings of memory. None is taken while the window is hidden, and the guard's report only while its page is open.
//
// Drawing is most of what an idle window costs, so a reading that looks like the last one is seldom shown.

import { batch, computed, signal } from "@preact/signals";
import { type Gauge, Memory, type Report } from "../bridge";
import { app, view } from "./app";

/** The backend samples once a second, and a change takes a few samples to show in full. */
const millis = { lively: 1000, settling: 4000, resting: 3000, restingReport: 30_000 };

export const gauge = signal<Gauge | undefined>(undefined);
export const report = signal<Report | undefined>(undefined);

/** The budget that is in force, or that a model would be loaded with now. */
export const budget = computed(
  () => app.value.settings.budget || (gauge.value?.default_budget ?? app.value.loaded?.budget ?? 0),
);

let timer: number | undefined;
/** Counts the readings, so that a slow one cannot replace a later one. */
let readings = 0;
const last = { change: 0, report: 0 };

/** Says whose memory has moved. Other apps' must move by a hundredth of the whole. */
function movement(shown?: Gauge, now?: Gauge): "ours" | "others" | undefined {
  if (!shown || !now) return shown === now ? undefined : "ours";
  const far = (step: number, ...keys: Exclude<keyof Gauge, "short">[]) =>
    keys.some((key) => Math.abs((shown[key] ?? -step) - (now[key] ?? -step)) >= step);
  if (far(2 ** 23, "dense", "experts", "kv", "states", "working", "default_budget")) return "ours";
  return shown.short !== now.short || far(2 ** 23, "swap") || far(now.total / 100, "free") ? "others" : undefined;
}

async function read(): Promise<void> {
  clearTimeout(timer);
  const ticket = ++readings;
  if (document.hidden) return;
  const reading = await Memory.Gauge().catch(() => undefined);
  const [now, moved, open] = [performance.now(), movement(gauge.value, reading), view.value === "memory"];
  const { loading, replies, api } = app.value;
  if (moved === "ours" || loading || replies.length > 0 || api.activity) last.change = now;
  const lively = open && now - last.change < millis.settling;
  const fresh = lively || (open && now - last.report > millis.restingReport) ? await Memory.Report() : undefined;
  if (ticket !== readings) return;
  if (fresh) last.report = now;
  batch(() => {
    if (moved || fresh) gauge.value = reading;
    if (fresh || !open) report.value = fresh;
  });
  timer = window.setTimeout(() => void read(), lively ? millis.lively : millis.resting);
}

/** Reads now, and closely for a while. */
export function memoryChanged(): Promise<void> {
  last.change = performance.now();
  return read();
}

/** Resolves after the first reading. */
export function followMemory(): Promise<void> {
  const causes = computed(() => {
    const { loaded, replies, api, guard, settings } = app.value;
    return JSON.stringify([loaded, replies, api.activity, guard, settings, view.value]);
  });
  causes.subscribe(() => void memoryChanged());
  document.addEventListener("visibilitychange", () => void memoryChanged());
  return memoryChanged();
}
