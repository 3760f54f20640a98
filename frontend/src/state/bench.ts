// What is chosen and what is open on the Benchmarks page. Go holds the measurement itself, so it outlasts the page.

import { computed, effect, signal } from "@preact/signals";
import type { Measured, Tuning, Verification } from "../bridge";
import { app, go, selectedModel, usableModels, view } from "./app";

/** One report or two, by their IDs, or the outcome of a verification or a tuning. */
export type Result = { reports: [string] | [string, string] } | { verification: Verification } | { tuning: Tuning };

export const result = signal<Result | undefined>(undefined);

/** Goes to the page's front, or to a result that has not been seen. */
export function showBenchmarks(): void {
  result.value = undefined;
  go("benchmarks");
}

export const choices = signal({ model: "", suite: "quick", repeats: 0, bounded: false, inexact: false });

export function choose(change: Partial<typeof choices.value>): void {
  choices.value = { ...choices.value, ...change };
}

/** The chat's model, until another is chosen. */
export const measuredModel = computed(() => {
  const names = usableModels.value.map((model) => model.name);
  return [choices.value.model, selectedModel.value].find((name) => names.includes(name)) ?? names[0] ?? "";
});

/** Timing such a model would time the network, so the backend refuses to. */
export const measuredIsRemote = computed(() =>
  usableModels.value.some((model) => model.name === measuredModel.value && model.remote_bytes > 0),
);

const seen = signal(0);

/** A measurement that ended while the user was elsewhere, or reading another result. */
export const unseen = computed(() => {
  const { measured } = app.value;
  return measured && measured.number > seen.value ? measured : undefined;
});

function resultOf({ report, verification, tuning }: Measured): Result | undefined {
  if (report) return { reports: [report] };
  return verification ? { verification } : tuning ? { tuning } : undefined;
}

/** Opens each measurement's result as soon as the page's front is in view. */
export function followMeasurements(): void {
  effect(() => {
    const ended = unseen.value;
    if (!ended || view.value !== "benchmarks" || result.value) return;
    seen.value = ended.number;
    result.value = resultOf(ended);
  });
}
