// What is kept of the text that a model has read: on disk for later, and in its KV for now.

import { Memory } from "../bridge";
import { CacheRows } from "../controls/CacheRows";
import { NumberRow } from "../controls/NumberRow";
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
      <CacheRows
        toggle={{
          id: "keep-prefixes",
          label: "Keep on disk",
          detail: "A text is then read only once. Turn it off to spare the SSD.",
          on: !off,
          save: Memory.KeepPrefixes,
        }}
        cap={{ bytes: cap, maxGibibytes: 4096, save: Memory.SetPrefixCap }}
        inUse={measuredSize(bytes)}
        clear={{ label: "Clear the cached prefixes", detail: "Clearing loses no chat.", run: clearPrefixes }}
      />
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
