import { Models } from "../bridge";
import { Notice } from "../controls/Notice";
import { ProgressBar } from "../controls/ProgressBar";
import { useResult } from "../controls/useResult";
import { percent, size } from "../format";
import { CandidateRow, Imports } from "../pages/Imports";
import { app, go, selectedModel } from "../state/app";
import { firstStart, startWith } from "../state/imports";

function Mark() {
  return (
    <svg class="mark" viewBox="0 0 48 48" aria-hidden>
      <path d="M11 28V9h26v19M11 21h26M24 9V4M5 35q4.75-4 9.500 0t9.500 0t9.500 0t9.500 0M5 43q4.750-4 9.500 0t9.500 0t9.500 0t9.500 0" />
    </svg>
  );
}

/** An empty conversation. */
export function Welcome() {
  const { models, loaded } = app.value;
  if (models.length === 0) return <FirstStart />;
  const problem = models.find((model) => model.name === selectedModel.value)?.problem;
  const current = loaded?.name === selectedModel.value ? loaded : undefined;
  const share = current?.resident_share;
  return (
    <div class="welcome">
      <Mark />
      <h1>{selectedModel.value && !problem ? "Ask anything" : "No model is available"}</h1>
      {(problem ?? !selectedModel.value) ? (
        <>
          {problem && <Notice message={problem} />}
          <button onClick={() => go("models")}>Show models</button>
        </>
      ) : (
        <p>
          {current?.split
            ? `Split over ${current.split.length} computers. This one runs its layers on ${current.backend.toUpperCase()} within ${size(current.budget)}.`
            : current
              ? `Running on ${current.backend.toUpperCase()} within ${size(current.budget)}${share == null ? "" : `, with ${percent(share)} of its experts in memory`}.`
              : "The model loads with your first message."}
          <br />
          Drop a file here to attach it, or a model’s folder to import it.
        </p>
      )}
    </div>
  );
}

function FirstStart() {
  const offers = useResult(Models.Offers, []).value;
  const { source, name, error } = firstStart.value ?? {};
  const asking = source !== undefined && !name && !error;
  const busy = asking || app.value.imports.some((one) => one.status === "running");
  return (
    <div class="page first-start">
      <header class="welcome">
        <Mark />
        <h1>Welcome to Sluice</h1>
        <p>
          It runs models larger than the memory you can spare, on this computer alone. Choose one to get a first answer.
        </p>
      </header>
      {asking && <ProgressBar names={{ "": "Looking up the model" }} />}
      {error && <Notice failure title="The model could not be fetched" message={error} />}
      <Imports />
      {offers && !busy && (
        <>
          <ul class="rows" aria-label="Models to start with">
            {[...offers.found.slice(0, 3), ...offers.suggested].map((candidate, at) => (
              <CandidateRow
                key={at}
                candidate={candidate}
                action="Start"
                primary={at === 0}
                onChoose={() => void startWith(candidate)}
              />
            ))}
          </ul>
          <p class="hint">
            Or drop a model’s folder here, or{" "}
            <button class="link" onClick={() => go("models")}>
              import another
            </button>
            .
          </p>
        </>
      )}
    </div>
  );
}
