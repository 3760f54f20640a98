import { Info, TriangleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { sentence } from "../format";

interface Props {
  title?: string;
  message: string;
  failure?: boolean;
  /** Buttons. */
  children?: ComponentChildren;
}

export function Notice({ title, message, failure, children }: Props) {
  return (
    <div class={failure ? "notice failure" : "notice"} role={failure ? "alert" : "status"}>
      {failure ? <TriangleAlert aria-hidden /> : <Info aria-hidden />}
      <div>
        {title && <strong>{title}</strong>}
        <p>{sentence(message)}</p>
        {children && <div class="buttons">{children}</div>}
      </div>
    </div>
  );
}
