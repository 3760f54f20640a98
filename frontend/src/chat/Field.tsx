import { FileText, X } from "lucide-preact";
import type { Ref, TextareaHTMLAttributes } from "preact";
import type { Attachment } from "../bridge";
import { IconButton } from "../controls/Button";
import { count, size } from "../format";

/** A text area that grows with its text, which a hidden twin in chat.css measures. */
export function Field({
  fieldRef,
  ...rest
}: { fieldRef: Ref<HTMLTextAreaElement>; value: string } & TextareaHTMLAttributes) {
  return (
    <div class="field" data-text={rest.value.slice(0, 4000)}>
      <textarea ref={fieldRef} autocorrect="off" dir="auto" rows={1} {...rest} />
    </div>
  );
}

/** An attachment. Without a file it is still being read. */
export function Chip({ name, file, onRemove }: { name: string; file?: Attachment; onRemove?: () => void }) {
  const measure = file?.tokens != null ? count(file.tokens, "token") : file && size(file.bytes);
  return (
    <li class="chip">
      <FileText aria-hidden />
      <span title={name}>{name}</span>
      <small>{measure ?? "reading…"}</small>
      {onRemove && <IconButton icon={X} label={`Remove ${name}`} onClick={onRemove} />}
    </li>
  );
}
