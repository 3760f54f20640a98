import type { LayerRange } from "../bridge";
import { layerRange } from "../format";

/** Who runs which layers of a split. The window is always on the first machine. */
export function Machines({ ranges }: { ranges: LayerRange[] }) {
  return (
    <section class="across" aria-labelledby="machines">
      <h2 id="machines">Split over {ranges.length} computers</h2>
      <ul class="rows machines" aria-labelledby="machines">
        {ranges.map((range, rank) => (
          <li key={range.host}>
            <div>
              {range.host}
              {rank === 0 && " (this computer)"}
            </div>
            <small>{layerRange(range)}</small>
          </li>
        ))}
      </ul>
      <p class="hint">
        All else on this page is this computer’s alone. Each of the others has its own budget and guard.
      </p>
    </section>
  );
}
