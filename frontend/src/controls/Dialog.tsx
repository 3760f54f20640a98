import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { isComposing } from "../keys";

interface Props {
  title: string;
  onClose: () => void;
  onSubmit?: () => void;
  children: ComponentChildren;
}

/** A modal sheet round a form. It is open for as long as it is drawn, and then gives the focus back. */
export function Dialog({ title, onClose, onSubmit = onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();

  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);

  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Escape" || isComposing(event)) return;
    event.preventDefault();
    onClose();
  }

  function submit(event: Event) {
    event.preventDefault();
    onSubmit();
  }

  return (
    <dialog ref={dialog} tabIndex={-1} aria-labelledby={heading} onKeyDown={onKeyDown} onCancel={onClose}>
      <form onSubmit={submit}>
        <h2 id={heading}>{title}</h2>
        {children}
      </form>
    </dialog>
  );
}

/** A dialog's last row. */
export function Choices({ onCancel, children }: { onCancel: () => void; children: ComponentChildren }) {
  return (
    <div class="choices">
      <button type="button" onClick={onCancel}>
        Cancel
      </button>
      {children}
    </div>
  );
}
