// What the models page adds for a model whose experts are on a server.

import { X } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { messageOf, type Model, Models } from "../bridge";
import { IconButton } from "../controls/Button";
import { Choices, Dialog } from "../controls/Dialog";
import { KeyField } from "../controls/KeyField";
import { Notice } from "../controls/Notice";
import { ProgressBar } from "../controls/ProgressBar";
import { useResult } from "../controls/useResult";
import { percent, sentence, size } from "../format";
import { app, attempt } from "../state/app";

/** It also tells how making the model local ended, by when the model may be an ordinary one. */
export function RemoteLines({ model }: { model: Model }) {
  const { name, remote_bytes } = model;
  const [dialog, open] = useState<"sources" | "local">();
  const close = () => open(undefined);
  const fetch = app.value.fetches.find((one) => one.model === name);
  const resume = () => attempt(Models.MakeLocal(name));
  const dismiss = {
    text: "Dismiss",
    label: `Dismiss the news of ${name}`,
    run: () => attempt(Models.DismissFetch(name)),
  };
  // One button goes through every step, so that it keeps the focus.
  const next = {
    none: { text: "Make local…", label: `Make local: ${name}`, run: () => open("local") },
    running: { text: "Cancel", label: `Cancel making ${name} local`, run: () => attempt(Models.PauseFetch(name)) },
    paused: { text: "Resume", label: `Resume making ${name} local`, run: resume },
    failed: { text: "Retry", label: `Retry making ${name} local`, run: resume },
    done: dismiss,
  }[fetch?.status ?? "none"];
  if (!fetch && remote_bytes === 0) return null;

  return (
    <div class="more">
      {fetch?.status === "running" && <ProgressBar progress={fetch.progress} />}
      {fetch?.status === "paused" && <small role="status">Stopped. What it has fetched is kept.</small>}
      {fetch?.status === "done" && <small role="status">It is now wholly on this disk.</small>}
      {fetch?.status === "failed" && (
        <small class="short" role="alert">
          {sentence(fetch.error)}
        </small>
      )}
      <div class="buttons">
        {next && (
          <button aria-label={next.label} onClick={next.run}>
            {next.text}
          </button>
        )}
        {remote_bytes > 0 && (
          <button aria-label={`Sources of ${name}`} onClick={() => open("sources")}>
            Sources…
          </button>
        )}
        {(fetch?.status === "paused" || fetch?.status === "failed") && (
          <button aria-label={dismiss.label} onClick={dismiss.run}>
            {dismiss.text}
          </button>
        )}
      </div>
      {dialog === "local" && <MakeLocalDialog model={model} onClose={close} />}
      {dialog === "sources" && <SourcesDialog name={name} onClose={close} />}
    </div>
  );
}

function MakeLocalDialog({ model: { name, remote_bytes, folder }, onClose }: { model: Model; onClose: () => void }) {
  const free = useResult(Models.Folders, []).value?.find((one) => one.path === folder)?.free_bytes;

  function start() {
    attempt(Models.MakeLocal(name));
    onClose();
  }

  return (
    <Dialog title={`Make ${name} fully local?`} onClose={onClose} onSubmit={start}>
      <p>
        This takes {size(remote_bytes)} more of the disk{free != null && `, which has ${size(free)} free`}. You can chat
        meanwhile. Afterwards the model needs no server, and forgets its sources.
      </p>
      <Choices onCancel={onClose}>
        <button class="primary">Make local</button>
      </Choices>
    </Dialog>
  );
}

function SourcesDialog({ name, onClose }: { name: string; onClose: () => void }) {
  const [edits, setEdits] = useState(0);
  const [editing, setEditing] = useState(false);
  const [refusal, setRefusal] = useState("");
  const { value: remote, error } = useResult(() => Models.Remote(name), [name, edits]);
  const url = useRef<HTMLInputElement>(null);
  const key = useRef<HTMLInputElement>(null);

  async function edit(change: () => Promise<void>) {
    if (editing) return;
    setEditing(true);
    setRefusal("");
    await change().catch((cause: unknown) => setRefusal(messageOf(cause)));
    setEditing(false);
    setEdits(edits + 1);
    url.current?.focus(); // the button that had it may be gone
  }

  async function add() {
    await Models.AddSource(name, url.current?.value.trim() ?? "", key.current?.value.trim() ?? "");
    url.current?.form?.reset();
  }

  const failure = refusal || error;
  return (
    <Dialog title={`Sources of ${name}`} onClose={onClose} onSubmit={() => void edit(add)}>
      {remote && (
        <>
          <p>
            This disk has {percent(remote.kept_percent / 100)} of its experts. The other {size(remote.remote_bytes)}{" "}
            come from the quickest source, and the disk cache has {size(remote.cached_bytes)} of them.
          </p>
          <ul class="rows" aria-label="Sources">
            {remote.sources.map((source) => (
              <li key={source}>
                <span class="path">{source}</span>
                {remote.sources.length > 1 && (
                  <IconButton
                    icon={X}
                    label={`Remove ${source}`}
                    onClick={() => void edit(() => Models.RemoveSource(name, source))}
                  />
                )}
              </li>
            ))}
          </ul>
        </>
      )}
      <label class="stacked">
        URL of the same pack
        <input ref={url} required spellcheck={false} autocapitalize="off" autocomplete="off" />
      </label>
      <KeyField input={key} />
      <p class="hint">To change a source’s key, add it again.</p>
      {failure && <Notice failure message={failure} />}
      <div class="choices">
        <button type="button" onClick={onClose}>
          Done
        </button>
        <button class="primary" aria-disabled={editing} aria-busy={editing}>
          Add
        </button>
      </div>
    </Dialog>
  );
}
