import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { messageOf, Models, type Preview } from "../bridge";
import { Choices, Dialog } from "../controls/Dialog";
import { Notice } from "../controls/Notice";
import { ProgressBar } from "../controls/ProgressBar";
import { useResult } from "../controls/useResult";
import { count, parameters, residency, size } from "../format";
import { app, go } from "../state/app";
import { budget } from "../state/memory";
import { offered } from "../state/imports";

/** Says what a source is and what it would take, before anything is written. */
export function ImportDialog({ source }: { source: string }) {
  const [quantize, setQuantize] = useState("");
  const [typedName, setName] = useState<string>();
  const [refusal, setRefusal] = useState("");
  const { value: preview, error, pending } = useResult(() => Models.Preview({ source, quantize }), [source, quantize]);
  const button = useRef<HTMLButtonElement>(null);
  const close = () => (offered.value = offered.value.filter((other) => other !== source));

  const name = typedName ?? preview?.name ?? "";
  const taken = app.value.models.some((model) => model.name === name);
  const noRoom = preview?.free_bytes != null && preview.bytes > preview.free_bytes;

  useLayoutEffect(() => button.current?.focus(), [preview === undefined, error]);

  function start() {
    Models.Import({ source, name, quantize }).then(
      () => {
        close();
        go("models");
      },
      (cause: unknown) => setRefusal(messageOf(cause)),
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
