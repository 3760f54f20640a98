import { useLayoutEffect, useRef } from "preact/hooks";
import type { Report } from "../bridge";
import { Notice } from "../controls/Notice";
import { capitalized, sentence } from "../format";
import { ExpertMap } from "../memory/ExpertMap";
import { GaugeBar, GaugeLegend } from "../memory/Gauge";
import { guardHeadline, isGivingWay } from "../memory/guard";
import { BoundedKV, CachedPrefixes } from "../memory/Keeping";
import { Limits } from "../memory/Limits";
import { Machines } from "../memory/Machines";
import { Plots } from "../memory/Plots";
import { Sources, TierShares } from "../memory/Tiers";
import { app } from "../state/app";
import { gauge, report } from "../state/memory";

export function MemoryPage() {
  // The page takes the focus, and not a control, so that the keys which scroll change nothing.
  const page = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => page.current?.focus(), []);
  return (
    <div class="page memory" ref={page} role="group" aria-label="Memory" tabIndex={-1}>
      {report.value && <Sections {...report.value} />}
    </div>
  );
}

function Sections({ presets, samples, layers, log, arithmetic, prefix_bytes, tiers }: Report) {
  const { loaded } = app.value;
  const expertless = loaded?.split ? "This computer’s layers have no experts." : "This model has no experts.";
  return (
    <>
      <Now />
      {loaded?.split && <Machines ranges={loaded.split} />}
      {tiers && <TierShares {...tiers} />}
      {tiers && <Sources {...tiers} />}
      <Limits presets={presets} />
      <Plots samples={samples} />
      <section aria-labelledby="experts">
        <h2 id="experts">Experts in memory</h2>
        {layers.length > 0 ? (
          <ExpertMap layers={layers} remote={Boolean(tiers)} />
        ) : (
          <p class="card hint">{loaded ? expertless : "No model is loaded."}</p>
        )}
      </section>
      <GuardLog log={log} />
      <section class="across" aria-labelledby="arithmetic">
        <h2 id="arithmetic">The guard’s arithmetic</h2>
        <dl class="card facts">
          {arithmetic.map(({ name, text }) => (
            <div key={name}>
              <dt>{capitalized(name)}</dt>
              <dd>{text}</dd>
            </div>
          ))}
        </dl>
      </section>
      <CachedPrefixes bytes={prefix_bytes} />
      <BoundedKV />
    </>
  );
}

function Now() {
  const { state, summary } = app.value.guard;
  const reading = gauge.value;
  return (
    <section class="across now" aria-label="Now">
      <p role="status">
        <strong class={isGivingWay(state) ? "warning" : undefined}>{guardHeadline(state)}.</strong> {sentence(summary)}
      </p>
      {reading && <GaugeBar reading={reading} />}
      {reading && <GaugeLegend reading={reading} />}
      {reading?.short && !isGivingWay(state) && <Notice message="This computer is short of memory." />}
    </section>
  );
}

function GuardLog({ log }: { log: Report["log"] }) {
  const today = new Date().toDateString();
  const when = (time: Date) =>
    time.toDateString() === today
      ? time.toLocaleTimeString("en", { hourCycle: "h23" })
      : time.toLocaleDateString("en", { month: "short", day: "numeric" });
  return (
    <section aria-labelledby="guard-log">
      <h2 id="guard-log">What the guard did</h2>
      {log.length > 0 ? (
        <ol class="card guard-log" aria-labelledby="guard-log" tabIndex={0}>
          {log.toReversed().map(({ time, text }) => (
            <li key={`${time} ${text}`}>
              <time dateTime={new Date(time).toISOString()}>{when(new Date(time))}</time>
              {sentence(text)}
            </li>
          ))}
        </ol>
      ) : (
        <p class="card hint">
          Nothing so far. When other apps need memory it gives up saved states, then experts, then it pauses, and last
          it unloads. The answers stay the same.
        </p>
      )}
    </section>
  );
}
