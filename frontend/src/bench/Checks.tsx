// The buttons for verify and tune.

import { useState } from "preact/hooks";
import { Benchmarks } from "../bridge";
import { useResult } from "../controls/useResult";
import { count, moment } from "../format";
import { app, toast } from "../state/app";
import { choices, choose, measuredIsRemote, measuredModel, result } from "../state/bench";
import { JobRow, StartButton } from "./Job";
import { backendName, keptValues, verdictHeadline } from "./outcomes";

export function Verify() {
  const model = measuredModel.value;
  const { measured, settings } = app.value;
  const verification = measured?.model === model ? measured.verification : undefined;
  return (
    <section aria-labelledby="verify">
      <h2 id="verify">Verify</h2>
      <ul class="rows">
        <li>
          <small>Runs one prompt on the CPU backend and on MLX, and checks that they agree.</small>
          <StartButton start={() => Benchmarks.Verify(model, choices.value.bounded)}>Verify</StartButton>
        </li>
        <JobRow kind="verification" />
        {settings.window > 0 && (
          <Option
            name="bounded"
            label="With bounded KV"
            detail={`The prompt outgrows your window of ${count(settings.window, "token")}, which takes longer.`}
          />
        )}
        {verification && (
          <li>
            <div>{verdictHeadline(verification)}</div>
            <button aria-label="Show the verification" onClick={() => (result.value = { verification })}>
              Show
            </button>
          </li>
        )}
      </ul>
    </section>
  );
}

export function Tune() {
  const model = measuredModel.value;
  const [forgotten, setForgotten] = useState(0);
  const tunings = useResult(() => Benchmarks.Tunings(model), [model, app.value.measured?.number, forgotten]).value;

  async function forget() {
    await Benchmarks.ForgetTuning(model).finally(() => setForgotten(forgotten + 1));
    toast({ text: `${model} runs with the defaults` });
  }

  return (
    <section aria-labelledby="tune">
      <h2 id="tune">Tune</h2>
      <ul class="rows">
        <li>
          <small>Times kernels, chunks, threads and reads on this computer, and keeps what is clearly faster.</small>
          <StartButton refused={measuredIsRemote.value} start={() => Benchmarks.Tune(model, choices.value.inexact)}>
            Tune
          </StartButton>
        </li>
        <JobRow kind="tuning" />
        <Option
          name="inexact"
          label="Allow choices that are not bit-exact"
          detail="They change the last bits, so a reply may differ at a near tie."
        />
        {tunings?.map((tuning) => (
          <li key={tuning.backend}>
            <div>
              Tuned on {backendName(tuning.backend)}: {keptValues(tuning) || "the defaults"}
              <small>
                {moment(String(tuning.time))}
                {tuning.inexact && " · inexact choices allowed"}
              </small>
            </div>
            <button
              aria-label={`Show the tuning on ${backendName(tuning.backend)}`}
              onClick={() => (result.value = { tuning })}
            >
              Show
            </button>
            <StartButton start={forget}>{tunings.length > 1 ? "Forget both" : "Forget"}</StartButton>
          </li>
        ))}
      </ul>
    </section>
  );
}

function Option({ name, label, detail }: { name: "bounded" | "inexact"; label: string; detail: string }) {
  return (
    <li>
      <label for={name}>
        {label}
        <small>{detail}</small>
      </label>
      <input
        id={name}
        type="checkbox"
        role="switch"
        checked={choices.value[name]}
        onChange={(event) => choose({ [name]: event.currentTarget.checked })}
      />
    </li>
  );
}
