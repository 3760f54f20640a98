import type { ComponentChildren } from "preact";
import type { Progress } from "./bridge";
import { percent, sentence } from "./format";

/** What is being waited for, with a bar once its length is known. */
export function Activity({ label, progress }: { label: string; progress?: Progress }) {
  const share = progress && progress.total > 0 ? progress.done / progress.total : undefined;
  return (
    <div class="activity">
      <span role="status">{label}…</span>
      {share !== undefined && (
        <>
          <progress aria-label={label} value={share} />
          <span aria-hidden="true">{percent(share)}</span>
        </>
      )}
    </div>
  );
}

interface FailureProps {
  title: string;
  message: string;
  children?: ComponentChildren;
}

export function Failure({ title, message, children }: FailureProps) {
  return (
    <div class="failure" role="alert">
      <strong>{title}</strong>
      <p>{sentence(message)}</p>
      {children && <div class="actions">{children}</div>}
    </div>
  );
}
