// The memory gauge, and the sheet that explains it and sets the budget.

import { useRef, useState } from "preact/hooks";
import { type Gauge, Models } from "../bridge";
import { Dialog } from "../controls/Dialog";
import { Notice } from "../controls/Notice";
import { useResult } from "../controls/useResult";
import { residency, size } from "../format";
import { app, attempt, budget, gauge, memoryOpen, selectedModel } from "../state/app";

const mebibyte = 2 ** 20;
/** A held arrow key moves the slider many times, and each new budget reloads the model. */
const settleMillis = 400;

function parts(g: Gauge): { key: string; label: string; bytes: number }[] {
  return [
    { key: "dense", label: "Dense weights", bytes: g.dense },
    { key: "experts", label: "Experts", bytes: g.experts },
    { key: "kv", label: "Context (KV)", bytes: g.kv },
    { key: "working", label: "Sluice itself", bytes: g.working + g.window },
    { key: "others", label: "Other apps", bytes: g.others },
    { key: "free", label: "Free", bytes: g.free },
  ];
}

function Bar({ reading }: { reading: Gauge }) {
  return (
    <span class="gauge" aria-hidden>
      {parts(reading).map(
        ({ key, label, bytes }) =>
          bytes > 0 && <i key={key} data-part={key} title={`${label}: ${size(bytes)}`} style={{ flexGrow: bytes }} />,
      )}
    </span>
  );
}

export function StatusBar() {
  const g = gauge.value;
  const model = g ? g.dense + g.experts + g.kv + g.working : 0;
  const facts = g
    ? [model > 0 ? `Model ${size(model)}` : "No model loaded", `Free ${size(g.free)}`, `Swap ${size(g.swap)}`]
    : ["Memory unavailable"];
  return (
    <footer class="status-bar">
      <button
        aria-label={`Memory: ${g?.short ? "short, " : ""}${facts.join(", ")}`}
        aria-haspopup="dialog"
        onClick={() => (memoryOpen.value = true)}
      >
        {g && <Bar reading={g} />}
        <span class={g?.short ? "short" : undefined}>{facts.join(" · ")}</span>
      </button>
    </footer>
  );
}

export function MemoryDialog() {
  const g = gauge.value;
  return (
    <Dialog title="Memory" onClose={() => (memoryOpen.value = false)}>
      {g ? (
        <>
          <Bar reading={g} />
          <dl class="legend">
            {[...parts(g), { key: "swap", label: "Swap in use", bytes: g.swap }].map(({ key, label, bytes }) => (
              <div key={key}>
                <dt>
                  <i data-part={key} />
                  {label}
                </dt>
                <dd>{size(bytes)}</dd>
              </div>
            ))}
          </dl>
          {g.short && <Notice message="This computer is short of memory. Lower the budget, or unload the model." />}
          <BudgetSlider total={g.total} />
        </>
      ) : (
        <Notice message="This computer's memory cannot be measured." />
      )}
      <div class="choices">
        <button class="primary">Done</button>
      </div>
    </Dialog>
  );
}

/** The slider's positions: round sizes from 128 MiB up, eight to each doubling. */
function budgetStops(total: number): number[] {
  const stops = [];
  for (let bytes = 128 * mebibyte; bytes <= total; bytes += 2 ** Math.floor(Math.log2(bytes) + 1e-9) / 8)
    stops.push(bytes);
  return stops;
}

function BudgetSlider({ total }: { total: number }) {
  const [dragged, setDragged] = useState<number>();
  const timer = useRef<number>();
  const model = selectedModel.value;
  const fit = useResult(() => Models.Fit(model), [model]).value;
  const stops = budgetStops(total);
  const automatic = dragged === undefined && app.value.settings.budget === 0;
  const bytes = dragged ?? budget.value;

  function commit(to: number, delay: number) {
    clearTimeout(timer.current);
    timer.current = window.setTimeout(
      () => attempt(Models.SetBudget(to).finally(() => setDragged((now) => (now === to ? undefined : now)))),
      delay,
    );
  }

  return (
    <section class="budget">
      <div>
        <strong>Budget</strong>
        <output>{size(bytes)}</output>
        <label class="check">
          <input
            type="checkbox"
            checked={automatic}
            onChange={(event) => {
              setDragged(event.currentTarget.checked ? undefined : bytes);
              commit(event.currentTarget.checked ? 0 : bytes, 0);
            }}
          />
          Automatic
        </label>
      </div>
      <input
        type="range"
        aria-label="Memory budget"
        aria-valuetext={size(bytes)}
        autofocus
        max={stops.length - 1}
        value={Math.max(
          0,
          stops.findLastIndex((stop) => stop <= bytes),
        )}
        onInput={(event) => setDragged(stops[event.currentTarget.valueAsNumber])}
        onChange={(event) => commit(stops[event.currentTarget.valueAsNumber] ?? 0, settleMillis)}
      />
      <p class="hint">
        {fit && (
          <strong class={bytes < fit.least_budget ? "short" : undefined}>
            {residency(fit, bytes)}.<br />
          </strong>
        )}
        A larger budget is faster, and the answers are the same. A change reloads the model.
      </p>
    </section>
  );
}
