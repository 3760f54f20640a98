import { Pencil } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Turn } from "../bridge";
import { CopyButton, IconButton } from "../controls/Button";
import { Choices } from "../controls/Dialog";
import { isSubmit } from "../keys";
import { ask, busy, editing, focusComposer } from "../state/chat";
import { Branches } from "./Branches";
import { Chip, Field } from "./Field";

/** A user's message. */
export function Question({ turn }: { turn: Turn }) {
  if (editing.value === turn.id) return <Editor turn={turn} />;
  return (
    <article class="question" id={turn.id} aria-label="Your message">
      {turn.attachments.length > 0 && (
        <ul class="chips">
          {turn.attachments.map((file, at) => (
            <Chip key={at} name={file.name} file={file} />
          ))}
        </ul>
      )}
      {turn.content && <p dir="auto">{turn.content}</p>}
      <footer>
        <span class="actions">
          <CopyButton label="Copy message" text={turn.content} />
          <IconButton icon={Pencil} label="Edit message" onClick={() => (editing.value = turn.id)} />
        </span>
        <Branches turn={turn} />
      </footer>
    </article>
  );
}

function Editor({ turn }: { turn: Turn }) {
  const [text, setText] = useState(turn.content);
  const [files, setFiles] = useState(turn.attachments);
  const field = useRef<HTMLTextAreaElement>(null);
  const ready = !busy.value && (text.trim() !== "" || files.length > 0);
  const submit = () => ready && void ask(text, files, turn.id);

  useLayoutEffect(() => {
    field.current?.focus();
    field.current?.setSelectionRange(text.length, text.length);
  }, []);

  function onKeyDown(event: KeyboardEvent) {
    if (!isSubmit(event)) return;
    event.preventDefault();
    submit();
  }

  function cancel() {
    editing.value = "";
    focusComposer();
  }

  return (
    <div class="editor box">
      <ul class="chips">
        {files.map((file, at) => (
          <Chip
            key={at}
            name={file.name}
            file={file}
            onRemove={() => setFiles(files.filter((other) => other !== file))}
          />
        ))}
      </ul>
      <Field
        fieldRef={field}
        aria-label="Edited message"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={onKeyDown}
      />
      <Choices onCancel={cancel}>
        <button class="primary" disabled={!ready} onClick={submit}>
          Send as a new version
        </button>
      </Choices>
    </div>
  );
}
