// Rows that the models page and the first start share.

import { X } from "lucide-preact";
import { type Candidate, type Import, Models } from "../bridge";
import { IconButton } from "../controls/Button";
import { ProgressBar } from "../controls/ProgressBar";
import { sentence, size } from "../format";
import { app, attempt } from "../state/app";
import { focusComposer } from "../state/chat";

const stageNames = {
  reading: "Reading the model’s layout",
  resuming: "Checking what was kept",
  testing: "Trying the model",
};

export function Imports() {
  const { imports } = app.value;
  if (imports.length === 0) return null;
  return (
    <ul class="rows" aria-label="Imports">
      {imports.map((one) => (
        <ImportRow key={one.request.name} job={one} />
      ))}
    </ul>
  );
}

function ImportRow({ job: { request, status, progress, error, notes, on_disk } }: { job: Import }) {
  const name = request.name ?? "";
  const dismiss = () => attempt(Models.DismissImport(name));

  function chat() {
    attempt(Models.Load(name));
    dismiss();
    focusComposer();
  }

  return (
    <li>
      <div>
        <strong>{name}</strong>
        {status === "running" && <ProgressBar progress={progress} names={stageNames} />}
        {status === "paused" && <small>{on_disk ? "Stopped. What it has fetched is kept." : "Stopped."}</small>}
        {status === "done" && (
          <small role="status">{["Imported.", ...((notes as string[] | null) ?? [])].join(" ")}</small>
        )}
        {status === "failed" && (
          <small class="short" role="alert">
            {sentence(error)}
          </small>
        )}
      </div>
      {status === "running" ? (
        <button onClick={() => attempt(Models.PauseImport(name))}>Cancel</button>
      ) : (
        <>
          {status === "done" ? (
            <button class="primary" onClick={chat}>
              Chat
            </button>
          ) : (
            <button onClick={() => attempt(Models.ResumeImport(name))}>
              {status === "failed" ? "Retry" : "Resume"}
            </button>
          )}
          <IconButton icon={X} label={`${on_disk ? "Discard" : "Dismiss"} the import of ${name}`} onClick={dismiss} />
        </>
      )}
    </li>
  );
}

interface CandidateProps {
  candidate: Candidate;
  action: string;
  primary?: boolean;
  onChoose: () => void;
}

export function CandidateRow({
  candidate: { title, origin, summary, bytes, imported, least_budget, tried },
  action,
  primary,
  onChoose,
}: CandidateProps) {
  return (
    <li>
      <div>
        <strong>{title}</strong>
        {summary && <small>{summary}</small>}
        <small>
          {origin
            ? `${size(bytes)}, from the ${origin === "LM Studio" ? "LM Studio folder" : origin}`
            : `${size(bytes)} download · memory from ${size(least_budget)} · tested with ${tried ? "real" : "generated"} weights`}
        </small>
      </div>
      {imported ? (
        <small>Imported</small>
      ) : (
        <button class={primary ? "primary" : undefined} aria-label={`${action} ${title}`} onClick={onChoose}>
          {action}
        </button>
      )}
    </li>
  );
}
