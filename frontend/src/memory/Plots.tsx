import { useMemo } from "preact/hooks";
import type { Sample } from "../bridge";
import { type Line, Plot } from "../controls/Plot";
import { percent, size } from "../format";
import { ago, sizeTicks, timeline } from "./timeline";

const largest = (values: (number | null)[]) => Math.max(0, ...values.map((value) => value ?? 0));

export function Plots({ samples }: { samples: Sample[] }) {
  const { xs, ticks, values } = useMemo(() => timeline(samples), [samples]);
  const x = { ticks, format: ago };
  const memory: Line[] = [
    { label: "Held", colour: "plot", look: "filled", values: values("footprint") },
    { label: "Limit", colour: "warning", values: values("limit") },
    { label: "Budget", colour: "quiet", look: "dashed", values: values("budget") },
  ];
  // A budget far above what is held runs off the top, or it would flatten the rest.
  const ceiling = 3 * largest(values("footprint"));
  const top = Math.min(ceiling, largest(memory.flatMap((line) => line.values)));
  const swap: Line[] = [{ label: "Swap", colour: "warning", look: "filled", values: values("swap") }];
  return (
    <section aria-labelledby="plots">
      <h2 id="plots">Over time</h2>
      <div class="card">
        <Plot title="Memory" height={128} xs={xs} x={x} y={{ ticks: sizeTicks(top, 4), format: size }} lines={memory} />
        <Plot
          title="Swap"
          height={60}
          xs={xs}
          x={x}
          y={{ ticks: sizeTicks(largest(values("swap")), 1), format: size }}
          lines={swap}
        />
        <Plot
          title="Hit rate"
          height={76}
          xs={xs}
          x={x}
          y={{ ticks: [0, 0.5, 1], format: percent }}
          lines={[{ label: "Hit rate", colour: "plot", values: values("hit_rate") }]}
          absent="Measured while experts write a reply"
        />
      </div>
    </section>
  );
}
