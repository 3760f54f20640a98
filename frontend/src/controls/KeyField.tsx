import type { Ref } from "preact";

/** A server's key is read from the field when it is needed, and never written to it. */
export function KeyField({ input }: { input: Ref<HTMLInputElement> }) {
  return (
    <label class="stacked">
      Key, if the server needs one
      <input ref={input} type="password" autocomplete="off" />
    </label>
  );
}
