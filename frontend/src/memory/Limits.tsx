// What the user allows the model: a preset or their own figures, and how long it may idle.

import { useRef, useState } from "preact/hooks";
import { Memory, Models, type Preset } from "../bridge";
import { fromGibibytes, inGibibytes, NumberRow } from "../controls/NumberRow";
import { useResult } from "../controls/useResult";
import { capitalized, count, percent, residency, size } from "../format";
import { app, attempt, hostsOf, selectedModel } from "../state/app";
import { budget, gauge } from "../state/memory";
import { isGivingWay } from "./guard";

/** A drag or a held arrow key passes many stops, and each budget is written to disk. */
const settleMillis = 150;

const purposes = {
  shared: "For a computer that is busy with other work.",
  balanced: "For everyday use beside other apps.",
  dedicated: "For a computer that does little but run the model.",
  custom: "Your own figures.",
};

const idleChoices = [5, 15, 30, 60, 240, 1440];

export function Limits({ presets }: { presets: Preset[] }) {
  const { settings } = app.value;
  const figures = settings.guard === "custom" ? settings : presets.find((preset) => preset.name === settings.guard);
  const { leave_free = 0, swap_allowed = 0 } = figures ?? {};
  const total = gauge.value?.total;
  return (
    <section aria-labelledby="limits">
      <h2 id="limits">Limits</h2>
      <ul class="rows">
        <li class="tall">
          <div class="segments" role="radiogroup" aria-label="Preset">
            {Object.keys(purposes).map((name) => (
              <label key={name}>
                <input
                  type="radio"
                  name="preset"
                  checked={name === settings.guard}
                  onChange={() =>
                    attempt(name === "custom" ? Memory.SetReserve(leave_free, swap_allowed) : Memory.SetPreset(name))
                  }
                />
                {capitalized(name)}
              </label>
            ))}
          </div>
          <small>{purposes[settings.guard as keyof typeof purposes]}</small>
        </li>
        <BudgetSlider total={total} />
        <NumberRow
          label="Leave free"
          detail="For other apps"
          unit="GiB"
          value={inGibibytes(figures?.leave_free)}
          min={0}
          max={inGibibytes(total)}
          save={(value) => Memory.SetReserve(fromGibibytes(value), swap_allowed)}
        />
        <NumberRow
          label="Added swap"
          detail="Allowed since Sluice started"
          unit="GiB"
          value={inGibibytes(figures?.swap_allowed)}
          min={0}
          max={1024}
          save={(value) => Memory.SetReserve(leave_free, fromGibibytes(value))}
        />
        <IdleTime minutes={settings.idle_minutes} />
      </ul>
    </section>
  );
}

/** The slider's positions: round sizes from 128 MiB up, eight to each doubling. */
function budgetStops(total: number): number[] {
  const stops = [];
  for (let bytes = 2 ** 27; bytes <= total; bytes += 2 ** Math.floor(Math.log2(bytes) + 1e-9) / 8) stops.push(bytes);
  return stops;
}

/** On a machine that cannot be measured the slider ends at 512 GiB. */
function BudgetSlider({ total = 2 ** 39 }: { total?: number }) {
  const [dragged, setDragged] = useState<number>();
  const timer = useRef<number>();
  const model = selectedModel.value;
  const { loaded, guard } = app.value;
  const split = Boolean(hostsOf(model) ?? (loaded?.name === model && loaded.split));
  // A fit is of the whole model, and says nothing of one machine's layers.
  const whole = useResult(() => Models.Fit(model), [model]).value;
  const fit = split ? undefined : whole;
  const stops = budgetStops(total);
  const automatic = dragged === undefined && app.value.settings.budget === 0;
  const bytes = dragged ?? budget.value;
  const actual = loaded?.name === model && loaded.budget === bytes && !isGivingWay(guard.state);
  const shown = bytes > 0 ? size(bytes) : "unavailable";

  function commit(to: number, delay: number) {
    clearTimeout(timer.current);
    timer.current = window.setTimeout(
      () => attempt(Memory.SetBudget(to).finally(() => setDragged((now) => (now === to ? undefined : now)))),
      delay,
    );
  }

  /** A budget that might unload the model waits until the thumb is let go. */
  function drag(to = 0) {
    setDragged(to);
    if (fit && to >= fit.least_budget) commit(to, settleMillis);
  }

  return (
    <li class="tall budget">
      <div>
        Budget
        <output>{shown}</output>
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
        aria-valuetext={shown}
        max={stops.length - 1}
        value={Math.max(
          0,
          stops.findLastIndex((stop) => stop <= bytes),
        )}
        onInput={(event) => drag(stops[event.currentTarget.valueAsNumber])}
        onChange={(event) => commit(stops[event.currentTarget.valueAsNumber] ?? 0, settleMillis)}
      />
      {fit && bytes > 0 && (
        <small class={bytes < fit.least_budget ? "short" : "plain"}>
          {residency(fit, bytes, actual ? loaded.resident_share : undefined)}.
        </small>
      )}
      {split && (
        <small class="plain">
          For this computer’s layers alone
          {actual &&
            loaded.split &&
            loaded.resident_share != null &&
            `, with ${percent(loaded.resident_share)} of their experts in memory`}
          . The layers are divided afresh at each load.
        </small>
      )}
      <small>More is faster, and the answers are the same.</small>
    </li>
  );
}

function IdleTime({ minutes }: { minutes: number }) {
  // settings.json may hold any time.
  const choices = [...new Set([...idleChoices, minutes])].filter(Boolean).sort((a, b) => a - b);
  return (
    <li>
      <label for="idle-time">Unload when idle</label>
      <select
        id="idle-time"
        value={minutes}
        onChange={(event) => attempt(Memory.SetIdleMinutes(Number(event.currentTarget.value)))}
      >
        {choices.map((choice) => (
          <option key={choice} value={choice}>
            {choice % 60 ? count(choice, "minute") : count(choice / 60, "hour")}
          </option>
        ))}
        <option value={0}>Never</option>
      </select>
    </li>
  );
}
