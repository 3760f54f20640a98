import { attempt } from "../state/app";
import { fromGibibytes, inGibibytes, NumberRow } from "./NumberRow";

interface Props {
  toggle: { id: string; label: string; detail: string; on: boolean; save: (on: boolean) => Promise<unknown> };
  cap: { bytes: number; maxGibibytes: number; save: (bytes: number) => Promise<unknown> };
  inUse: string;
  clear: { label: string; detail: string; run: () => Promise<unknown> };
}

/** The settings of a cache on disk: a switch, its cap while it is on, and what it holds. */
export function CacheRows({ toggle, cap, inUse, clear }: Props) {
  return (
    <ul class="rows">
      <li>
        <label for={toggle.id}>
          {toggle.label}
          <small>{toggle.detail}</small>
        </label>
        <input
          id={toggle.id}
          type="checkbox"
          role="switch"
          checked={toggle.on}
          onChange={(event) => attempt(toggle.save(event.currentTarget.checked))}
        />
      </li>
      {toggle.on && (
        <NumberRow
          label="Size cap"
          unit="GiB"
          value={inGibibytes(cap.bytes)}
          min={0.001}
          max={cap.maxGibibytes}
          save={(value) => cap.save(fromGibibytes(value))}
        />
      )}
      <li>
        <div>
          In use: {inUse}
          <small>{clear.detail}</small>
        </div>
        <button aria-label={clear.label} onClick={() => attempt(clear.run())}>
          Clear
        </button>
      </li>
    </ul>
  );
}
