import { useLayoutEffect, useRef } from "preact/hooks";
import { canSend, type Chat, type State } from "./chat";
import { Icon } from "./Icon";

/** Whether a key belongs to an input method. WebKit ends the composition before its last key, which only 229 marks. */
export function isComposing(event: KeyboardEvent): boolean {
  // eslint-disable-next-line @typescript-eslint/no-deprecated
  return event.isComposing || event.keyCode === 229;
}

export function Composer({ chat, state }: { chat: Chat; state: State }) {
  const field = useRef<HTMLTextAreaElement>(null);

  // Sending, retrying and a new chat each remove or disable the button that was pressed.
  useLayoutEffect(() => field.current?.focus(), [state.turns.length]);
  useLayoutEffect(() => {
    if (document.activeElement === document.body) field.current?.focus();
  }, [state.replying, state.loading]);

  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    chat.send();
  }

  function stop() {
    chat.stop();
    field.current?.focus();
  }

  return (
    <footer class="composer">
      <div class="field" data-text={state.draft}>
        <textarea
          ref={field}
          aria-label="Message"
          placeholder="Message"
          dir="auto"
          rows={1}
          value={state.draft}
          onInput={(event) => chat.type(event.currentTarget.value)}
          onKeyDown={onKeyDown}
        />
      </div>
      {state.replying || (state.loading && !canSend(state)) ? (
        <button class="round" aria-label="Stop" aria-keyshortcuts="Escape" title="Stop (Esc)" onClick={stop}>
          <Icon name="stop" />
        </button>
      ) : (
        <button class="round" aria-label="Send" title="Send (Enter)" disabled={!canSend(state)} onClick={() => chat.send()}>
          <Icon name="send" />
        </button>
      )}
    </footer>
  );
}
