// What the models page adds for a model that `sluice split` has spread over several machines.

import { useState } from "preact/hooks";
import { Models } from "../bridge";
import { Choices, Dialog } from "../controls/Dialog";
import { attempt } from "../state/app";

export function SplitLines({ name, hosts }: { name: string; hosts: string[] }) {
  const [confirming, setConfirming] = useState(false);
  const cancel = () => setConfirming(false);
  const [first, ...others] = hosts;

  function end() {
    attempt(Models.EndSplit(name));
    cancel();
  }

  return (
    <div class="more">
      <small>
        {first ? `Split over ${first} (this computer), ${others.join(", ")}.` : "Its split’s hosts cannot be read."}
      </small>
      <div class="buttons">
        <button aria-label={`Stop splitting ${name}`} onClick={() => setConfirming(true)}>
          Stop splitting…
        </button>
      </div>
      {confirming && (
        <Dialog title={`Stop splitting ${name}?`} onClose={cancel} onSubmit={end}>
          <p>
            From the next message it runs on this computer alone. To split it again, run <code>sluice split</code> in a
            terminal.
          </p>
          <Choices onCancel={cancel}>
            <button class="primary">Stop splitting</button>
          </Choices>
        </Dialog>
      )}
    </div>
  );
}
