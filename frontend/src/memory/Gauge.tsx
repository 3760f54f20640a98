import type { Gauge } from "../bridge";
import { measuredSize, size } from "../format";

function parts(g: Gauge): { key: string; label: string; bytes: number }[] {
  return [
    { key: "dense", label: "Dense weights", bytes: g.dense },
    { key: "experts", label: "Experts", bytes: g.experts },
    { key: "kv", label: "Context (KV)", bytes: g.kv },
    { key: "states", label: "Saved states", bytes: g.states },
    { key: "working", label: "Sluice itself", bytes: g.working + g.window },
    { key: "others", label: "Other apps", bytes: g.others },
    { key: "free", label: "Free", bytes: g.free },
  ];
}

export function GaugeBar({ reading }: { reading: Gauge }) {
  return (
    <span class="gauge" aria-hidden>
      {parts(reading).map(
        ({ key, label, bytes }) =>
          bytes > 0 && <i key={key} data-part={key} title={`${label}: ${size(bytes)}`} style={{ flexGrow: bytes }} />,
      )}
    </span>
  );
}

export function GaugeLegend({ reading }: { reading: Gauge }) {
  return (
    <dl class="legend">
      {[...parts(reading), { key: "swap", label: "Swap in use", bytes: reading.swap }].map(({ key, label, bytes }) => (
        <div key={key}>
          <dt>
            <i data-part={key} />
            {label}
          </dt>
          <dd>{measuredSize(bytes)}</dd>
        </div>
      ))}
    </dl>
  );
}
