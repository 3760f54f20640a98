// Turns the backend's samples into what the plots draw.

import type { Sample } from "../bridge";

/** Samples further apart than this have a sleep or a stall between them, of which nothing is known. */
const gapMillis = 5000;
const spans = [60, 120, 180, 300];

export interface Timeline {
  /** Seconds from the newest sample, so none is above 0. */
  xs: number[];
  ticks: number[];
  values: (key: Exclude<keyof Sample, "time">) => (number | null)[];
}

export function timeline(samples: Sample[]): Timeline {
  const now = samples.at(-1)?.time ?? 0;
  const rows: (Partial<Sample> & { time: number })[] = [];
  for (const sample of samples) {
    if (sample.time < now - 300_000 || sample.time > now) continue;
    const before = rows.at(-1)?.time ?? sample.time - 1;
    if (sample.time <= before) continue; // the clock was set back
    if (sample.time - before > gapMillis) rows.push({ time: before + 1 });
    rows.push(sample);
  }
  const xs = rows.map((row) => (row.time - now) / 1000);
  const span = spans.find((seconds) => -seconds <= (xs[0] ?? 0)) ?? 300;
  const step = span > 60 ? 60 : 30;
  return {
    xs,
    ticks: Array.from({ length: span / step + 1 }, (_, at) => at * step - span),
    values: (key) => rows.map((row) => row[key] ?? null),
  };
}

export function ago(seconds: number): string {
  if (seconds === 0) return "now";
  return seconds % 60 ? `${-seconds} s` : `${-seconds / 60} min`;
}

/** From 0, in at most that many steps of a power of two, up to a size or just past it. */
export function sizeTicks(bytes: number, steps: number): number[] {
  const largest = Math.max(64 * 2 ** 20, bytes);
  const step = 2 ** Math.ceil(Math.log2(largest / steps));
  return Array.from({ length: Math.ceil(largest / step) + 1 }, (_, at) => at * step);
}
