// The rows that start a measurement and follow it.

import { useState } from "preact/hooks";
import { Benchmarks, type Measurement } from "../bridge";
import { blamesMemory, capitalized, percent, sentence, timeLeft } from "../format";
import { app, attempt, go } from "../state/app";

interface StartProps {
  start: () => Promise<unknown>;
  primary?: boolean;
  /** The page says why. */
  refused?: boolean;
  children: string;
}

/** It keeps the focus while a measurement runs, so Cancel is the next stop. */
export function StartButton({ start, primary, refused, children }: StartProps) {
  const busy = Boolean(app.value.measuring ?? refused);
  return (
    <button class={primary ? "primary" : undefined} aria-disabled={busy} onClick={() => busy || attempt(start())}>
      {children}
    </button>
  );
}

/** The progress of this kind of measurement, or why the last one has no result. */
export function JobRow({ kind }: { kind: "benchmark" | "verification" | "tuning" }) {
  const { measuring, measured } = app.value;
  if (measuring?.kind === kind) return <Running {...measuring} />;
  if (measured?.kind !== kind || !(measured.error || measured.cancelled)) return null;
  const which = `The ${kind} of ${measured.model}`;
  return (
    <li>
      {measured.cancelled ? (
        <small role="status">{which} was cancelled.</small>
      ) : (
        <small class="short" role="alert">
          {which} failed. {sentence(measured.error)}
        </small>
      )}
      {blamesMemory(measured.error) && <button onClick={() => go("memory")}>Change the budget…</button>}
    </li>
  );
}

function Running({ kind, model, step, share, seconds_left }: Measurement) {
  const [stopping, setStopping] = useState(false);
  const start = app.value.replies.length > 0 ? "Waiting for the reply to end" : "Starting";
  const facts = [share == null ? [] : percent(share), seconds_left == null ? [] : timeLeft(seconds_left)].flat();

  function cancel() {
    setStopping(true);
    attempt(Benchmarks.Cancel());
  }

  return (
    <li class="running">
      <div class="progress">
        <div>
          <span>{stopping ? "Stopping" : capitalized(step || start)}…</span>
          <span>{facts.join(" · ")}</span>
        </div>
        <progress aria-label={`${capitalized(kind)} of ${model}`} max={1} value={share ?? 0} />
      </div>
      <button aria-label={`Cancel the ${kind}`} onClick={cancel}>
        Cancel
      </button>
    </li>
  );
}
