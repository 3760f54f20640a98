import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { messageOf, Models, type Preview } from "../bridge";
import { Choices, Dialog } from "../controls/Dialog";
import { KeyField } from "../controls/KeyField";
import { Notice } from "../controls/Notice";
import { ProgressBar } from "../controls/ProgressBar";
import { useResult } from "../controls/useResult";
import { count, parameters, residency, size } from "../format";
import { app, go } from "../state/app";
import { budget } from "../state/memory";
import { offered } from "../state/imports";

/** In percent of a pack's experts. */
const keepChoices = [0, 10, 25, 50, 75, 100];

/** The hub's token and a bucket's keys come from the user's own files. */
const mayNeedKey = (source: string) => /^https?:\/\/(?!(www\.)?(huggingface|hf)\.co(\/|$))/i.test(source);

/** Says what a source is and what it would take, before anything is written. */
export function ImportDialog({ source }: { source: string }) {
  const [quantize, setQuantize] = useState("");
  const [keep, setKeep] = useState(0);
  // The key lasts only as long as the dialog. It is boxed, so that the same one can be tried again.
  const [access, setAccess] = useState({ key: "" });
  const [typedName, setName] = useState<string>();
  const [refusal, setRefusal] = useState("");
  const request = { source, quantize, keep, ...access };
  const { value: preview, error, pending } = useResult(() => Models.Preview(request), [source, quantize, keep, access]);
  const button = useRef<HTMLButtonElement>(null);
  const keyField = useRef<HTMLInputElement>(null);
  const close = () => (offered.value = offered.value.filter((other) => other !== source));

  const name = typedName ?? preview?.name ?? "";
  const taken = app.value.models.some((model) => model.name === name);
  const noRoom = preview?.free_bytes != null && preview.bytes > preview.free_bytes;

  // While Import is disabled the focus would be on Cancel, and an early Enter would throw the drop away.
  useLayoutEffect(() => {
    (keyField.current ?? (button.current?.disabled ? button.current.closest("dialog") : button.current))?.focus();
  }, [preview === undefined, error]);

  function start() {
    Models.Import({ ...request, name }).then(
      () => {
        close();
        go("models");
      },
      (cause: unknown) => setRefusal(messageOf(cause)),
    );
  }

  if (error && mayNeedKey(source)) {
    const retry = () => setAccess({ key: keyField.current?.value.trim() ?? "" });
    return (
      <Dialog title="This could not be read" onClose={close} onSubmit={retry}>
        <Notice failure message={error} />
        <KeyField input={keyField} />
        <Choices onCancel={close}>
          <button class="primary">Try again</button>
        </Choices>
      </Dialog>
    );
  }
  if (error) {
    return (
      <Dialog title="This cannot be imported" onClose={close}>
        <Notice failure message={error} />
        <div class="choices">
          <button class="primary" ref={button}>
            OK
          </button>
        </div>
      </Dialog>
    );
  }
  return (
    <Dialog title="Import a model" onClose={close} onSubmit={start}>
      {preview ? (
        <>
          <Facts preview={preview} />
          <div class="pair">
            <label class="stacked">
              Name
              <input required value={name} spellcheck={false} onInput={(event) => setName(event.currentTarget.value)} />
            </label>
            {(preview.remote_bytes > 0 || keep > 0) && (
              <label class="stacked">
                Keep on this disk
                <select value={keep} onChange={(event) => setKeep(Number(event.currentTarget.value))}>
                  {keepChoices.map((share) => (
                    <option key={share} value={share}>
                      {share === 0 ? "No experts" : share === 100 ? "All experts" : `${share}% of experts`}
                    </option>
                  ))}
                </select>
              </label>
            )}
            {!preview.quantized && (
              <label class="stacked">
                Precision
                <select value={quantize} onChange={(event) => setQuantize(event.currentTarget.value)}>
                  <option value="">Default</option>
                  <option value="4">4 bits</option>
                  <option value="8">8 bits</option>
                  <option value="none">Original</option>
                </select>
              </label>
            )}
          </div>
          {preview.notes.map((note) => (
            <Notice key={note} message={note} />
          ))}
          {taken && <Notice message={`The library already has a model called ${name}: give this one another name`} />}
          {noRoom && (
            <Notice
              failure
              message="The disk has too little room: free some, or import into a folder on another disk"
            />
          )}
          {refusal && <Notice failure message={refusal} />}
        </>
      ) : (
        <ProgressBar names={{ "": "Looking at the model" }} />
      )}
      <Choices onCancel={close}>
        <button class="primary" ref={button} disabled={!preview || taken || noRoom} aria-busy={pending}>
          Import
        </button>
      </Choices>
    </Dialog>
  );
}

function Facts({ preview: p }: { preview: Preview }) {
  const active = p.active_parameters < p.parameters ? `, ${parameters(p.active_parameters)} active` : "";
  const facts = {
    Source: p.source,
    Model: `${p.model_type}, ${parameters(p.parameters)} parameters${active}`,
    Context: count(p.context_tokens, "token"),
    Weights: p.quantization,
    Download: p.download_bytes > 0 ? size(p.download_bytes) : "",
    "On the server": p.remote_bytes > 0 ? size(p.remote_bytes) : "",
    Disk: size(p.bytes) + (p.free_bytes == null ? "" : ` of ${size(p.free_bytes)} free`),
    "Least memory": size(p.fit.least_budget),
    [`At ${size(budget.value)}`]: residency(p.fit, budget.value),
  };
  return (
    <dl class="facts">
      {Object.entries(facts).map(
        ([label, text]) =>
          text && (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{text}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
