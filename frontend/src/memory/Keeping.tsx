// What is kept of the text that a model has read: on disk for later, and in its KV for now.

import { Memory } from "../bridge";
import { fromGibibytes, inGibibytes, NumberRow } from "../controls/NumberRow";
import { measuredSize } from "../format";
import { app, attempt, toast } from "../state/app";
import { memoryChanged } from "../state/memory";

/** The window that the switch starts with, in tokens. */
const firstWindow = 2048;

async function clearPrefixes(): Promise<void> {
  await Memory.ClearPrefixes().finally(() => void memoryChanged());
  toast({ text: "Cleared the cached prefixes" });
}

export function CachedPrefixes({ bytes }: { bytes?: number }) {
  const { prefix_cache: cap, prefix_cache_off: off } = app.value.settings;
  return (
    <section aria-labelledby="prefixes">
      <h2 id="prefixes">Cached prefixes</h2>
      <ul class="rows">
        <li>
          <label for="keep-prefixes">
            Keep on disk
            <small>A text is then read only once. Turn it off to spare the SSD.</small>
          </label>
          <input
            id="keep-prefixes"
            type="checkbox"
            role="switch"
            checked={!off}
            onChange={(event) => attempt(Memory.KeepPrefixes(event.currentTarget.checked))}
          />
        </li>
        {!off && (
          <NumberRow
            label="Size cap"
            unit="GiB"
            value={inGibibytes(cap)}
            min={0.001}
            max={4096}
            save={(value) => Memory.SetPrefixCap(fromGibibytes(value))}
          />
        )}
        <li>
          <div>
            In use: {measuredSize(bytes)}
            <small>Clearing loses no chat.</small>
          </div>
          <button aria-label="Clear the cached prefixes" onClick={() => attempt(clearPrefixes())}>
            Clear
          </button>
        </li>
      </ul>
    </section>
  );
}

/** The ranges are those of backend.Settings. */
export function BoundedKV() {
  const { sink, window } = app.value.settings;
  return (
    <section aria-labelledby="bounded">
      <h2 id="bounded">Bounded KV</h2>
      <ul class="rows">
        <li>
          <label for="bound-kv">
            <span>
              Endless chats <span class="lossy">Lossy</span>
            </span>
            <small>
              The model keeps the first and the latest tokens in constant memory, and forgets those between. A change
              reloads it with the next message.
            </small>
          </label>
          <input
            id="bound-kv"
            type="checkbox"
            role="switch"
            checked={window > 0}
            onChange={(event) => attempt(Memory.SetWindow(event.currentTarget.checked ? firstWindow : 0))}
          />
        </li>
        {window > 0 && (
          <>
            <NumberRow
              label="Sink"
              detail="The first tokens"
              unit="tokens"
              value={sink}
              whole
              min={0}
              max={1024}
              save={Memory.SetSink}
            />
            <NumberRow
              label="Window"
              detail="The latest tokens"
              unit="tokens"
              value={window}
              whole
              min={16}
              max={2 ** 20}
              save={Memory.SetWindow}
            />
          </>
        )}
      </ul>
    </section>
  );
}
