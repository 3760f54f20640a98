// The settings of the disk cache that all remote models share.

import { useState } from "preact/hooks";
import { Memory } from "../bridge";
import { CacheRows } from "../controls/CacheRows";
import { useResult } from "../controls/useResult";
import { size } from "../format";
import { app, toast } from "../state/app";

export function DiskCache() {
  const { settings, loaded, replies, api, fetches } = app.value;
  const { remote_cache: cap, remote_cache_off: off } = settings;
  const [clearings, setClearings] = useState(0);
  // Measuring walks the cache, so it is repeated only when something that fills or empties it starts or ends.
  const causes = [cap, clearings, loaded?.name, replies.length, api.activity, fetches.map((one) => one.status).join()];
  const bytes = useResult(Memory.RemoteCacheBytes, causes).value;

  async function clear() {
    await Memory.ClearRemoteCache().finally(() => setClearings((before) => before + 1));
    toast({ text: "Cleared the disk cache" });
  }

  return (
    <section aria-labelledby="disk-cache">
      <h2 id="disk-cache">Remote models</h2>
      <CacheRows
        toggle={{
          id: "keep-remote",
          label: "Disk cache",
          detail: "Keeps experts that came over the network. A change reloads a remote model with the next message.",
          on: !off,
          save: Memory.KeepRemote,
        }}
        cap={{ bytes: cap, maxGibibytes: 65536, save: Memory.SetRemoteCap }}
        inUse={bytes === undefined ? "…" : size(bytes)}
        clear={{
          label: "Clear the disk cache",
          detail: "What is cleared is fetched again when it is needed.",
          run: clear,
        }}
      />
    </section>
  );
}
