// Bringing a model in: the source being looked at, and the first start's way to an answer.

import { effect, signal } from "@preact/signals";
import { type Candidate, type Dropped, messageOf, Models } from "../bridge";
import { app, fail, go, view } from "./app";
import { ask, busy, canSend, focusComposer, send, thread } from "./chat";
import { attach } from "./draft";

const firstQuestion = "Hello! In two sentences, what can you help me with?";

/** Sources that wait for the user's decision; the first is shown. */
export const offered = signal<string[]>([]);
export const firstStart = signal<{ source: string; name?: string; error?: string } | undefined>(undefined);

export function offer(...sources: string[]): void {
  offered.value = [...new Set([...offered.value, ...sources])];
}

export function receiveDrop(dropped: Dropped[]): void {
  if (dropped.length === 0) {
    fail("only files and folders can be dropped here: paste text or a link instead");
    return;
  }
  const isModel = (one: Dropped) => one.model || view.value === "models";
  const folder = (one: Dropped) => one.path.replace(/[^/]*$/, "");
  // Several files of one checkpoint are one model.
  const sameCheckpoint = (a: Dropped, b: Dropped) => folder(a) === folder(b) && /\.[a-z]+$/.test(b.path);
  const models = dropped
    .filter(isModel)
    .filter((one, at, all) => !all.slice(0, at).some((other) => sameCheckpoint(other, one)));
  const files = dropped.filter((one) => !isModel(one));
  offer(...models.map((one) => one.path));
  if (files.length > 0) {
    attach(files.map((one) => one.path));
    focusComposer();
  }
}

/** Imports a model, and then asks it what the user has typed meanwhile, or else a greeting. */
export async function startWith({ source }: Candidate): Promise<void> {
  firstStart.value = { source };
  try {
    const { name } = await Models.Preview({ source });
    await Models.Import({ source, name });
    firstStart.value = { source, name };
  } catch (error) {
    firstStart.value = { source, error: messageOf(error) };
  }
}

async function greet(name: string): Promise<void> {
  await Models.Select(name);
  if (busy.value || thread.value.turns.length > 0) return;
  go("chat");
  await (canSend.value ? send() : ask(firstQuestion, []));
}

export function followFirstStart(): void {
  effect(() => {
    const name = firstStart.value?.name;
    if (name && app.value.imports.some((one) => one.request.name === name && one.status === "done")) {
      firstStart.value = undefined;
      greet(name).catch(fail);
    }
  });
}
