import { Trash2, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Candidate, type Model, Models } from "../bridge";
import { IconButton } from "../controls/Button";
import { Choices, Dialog } from "../controls/Dialog";
import { useResult } from "../controls/useResult";
import { sentence, size } from "../format";
import { app, attempt, hostsOf } from "../state/app";
import { offer } from "../state/imports";
import { CandidateRow, Imports } from "./Imports";
import { RemoteLines } from "./RemoteModel";
import { SplitLines } from "./SplitModel";

export function ModelsPage() {
  const { models } = app.value;
  const offers = useResult(Models.Offers, [models.length]).value;
  return (
    <div class="page">
      <Source />
      <Imports />
      {models.length > 0 && (
        <section>
          <h2>Library</h2>
          <ul class="rows" aria-label="Library">
            {models.map((model) => (
              <ModelRow key={model.name} model={model} />
            ))}
          </ul>
        </section>
      )}
      <Candidates title="Found on this computer" candidates={offers?.found} />
      <Candidates title="Suggested" candidates={offers?.suggested} />
      <Folders />
    </div>
  );
}

function Source() {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current?.focus(), []);

  function submit(event: Event) {
    event.preventDefault();
    const source = input.current?.value.trim() ?? "";
    // A password or a signed query does not stay on the screen.
    if (/:\/\/.*[@?]/.test(source)) input.current?.form?.reset();
    offer(source);
  }

  return (
    <form class="source" onSubmit={submit}>
      <div>
        <input
          ref={input}
          required
          aria-label="Hugging Face name or URL, or a pack’s URL"
          placeholder="Hugging Face name or URL, or a pack’s URL"
          spellcheck={false}
          autocapitalize="off"
        />
        <button>Look up</button>
      </div>
      <p class="hint">
        Or drop a model’s folder on this window, or{" "}
        <button
          type="button"
          class="link"
          onClick={() => attempt(Models.PickSource().then((path) => path && offer(path)))}
        >
          choose a folder
        </button>
        .
      </p>
    </form>
  );
}

function ModelRow({ model }: { model: Model }) {
  const { name, model_type, bytes, remote_bytes, problem, unavailable } = model;
  const hosts = hostsOf(name);
  const [confirming, setConfirming] = useState(false);
  const loaded = app.value.loaded?.name === name;
  const cancel = () => setConfirming(false);

  function remove() {
    attempt(Models.Remove(name));
    cancel();
  }

  return (
    <li>
      <div>
        <strong>{name}</strong>
        <small>
          {[
            unavailable ? "Unavailable" : problem && "Damaged",
            model_type,
            remote_bytes > 0
              ? `remote: ${size(bytes)} here, ${size(remote_bytes)} on a server`
              : bytes > 0 && size(bytes),
            loaded && "loaded",
          ]
            .filter(Boolean)
            .join(" · ")}
        </small>
        {problem && <small>{sentence(problem)}</small>}
      </div>
      {!problem && (
        <button
          aria-label={`${loaded ? "Unload" : "Load"} ${name}`}
          onClick={() => attempt(loaded ? Models.Unload() : Models.Load(name))}
        >
          {loaded ? "Unload" : "Load"}
        </button>
      )}
      {!unavailable && <IconButton icon={Trash2} label={`Delete ${name}`} onClick={() => setConfirming(true)} />}
      {!problem && <RemoteLines model={model} />}
      {hosts && <SplitLines name={name} hosts={hosts} />}
      {confirming && (
        <Dialog title={`Delete ${name}?`} onClose={cancel} onSubmit={remove}>
          <p>
            This frees {size(bytes)}. Your chats stay, and so does{" "}
            {remote_bytes > 0 ? "the pack on its server" : "the folder that it was imported from"}.
          </p>
          <Choices onCancel={cancel}>
            <button class="primary danger">Delete</button>
          </Choices>
        </Dialog>
      )}
    </li>
  );
}

function Candidates({ title, candidates = [] }: { title: string; candidates?: Candidate[] }) {
  if (candidates.length === 0) return null;
  return (
    <section>
      <h2>{title}</h2>
      <ul class="rows" aria-label={title}>
        {candidates.map((candidate) => (
          <CandidateRow
            key={candidate.source}
            candidate={candidate}
            action="Import"
            onChoose={() => offer(candidate.source)}
          />
        ))}
      </ul>
    </section>
  );
}

function Folders() {
  const { settings, models } = app.value;
  const folders = useResult(Models.Folders, [JSON.stringify([settings.folders, models])]).value ?? [];
  return (
    <section>
      <h2>Folders</h2>
      <ul class="rows" aria-label="Folders">
        {folders.map((folder) => {
          const choice = folder.default ? "" : folder.path;
          return (
            <li key={folder.path}>
              <div>
                <span class="path">{folder.path}</span>
                <small>
                  {!folder.available ? "Unavailable" : folder.free_bytes != null && `${size(folder.free_bytes)} free`}
                </small>
              </div>
              {folders.length > 1 && (
                <label class="check">
                  <input
                    type="radio"
                    name="import-folder"
                    checked={settings.import_folder === choice}
                    onChange={() => attempt(Models.SetImportFolder(choice))}
                  />
                  Import here
                </label>
              )}
              {!folder.default && (
                <IconButton
                  icon={X}
                  label={`Forget ${folder.path}`}
                  onClick={() => attempt(Models.RemoveFolder(folder.path))}
                />
              )}
            </li>
          );
        })}
      </ul>
      <p class="hint">
        <button class="link" onClick={() => attempt(Models.AddFolder())}>
          Add a folder
        </button>{" "}
        to keep models on another disk.
      </p>
    </section>
  );
}
