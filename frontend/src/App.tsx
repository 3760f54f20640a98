import { useLayoutEffect, useState } from "preact/hooks";
import type { Chat } from "./chat";
import { Composer, isComposing } from "./Composer";
import { sentence } from "./format";
import { Failure } from "./Status";
import { Toolbar } from "./Toolbar";
import { Transcript } from "./Transcript";
import { Welcome } from "./Welcome";

type OpenURL = (url: string) => void;

export function App({ chat, openURL }: { chat: Chat; openURL: OpenURL }) {
  const [state, setState] = useState(chat.state);

  useLayoutEffect(() => {
    chat.onChange = setState;
    void chat.refresh();
    return listenToWindow(chat, openURL);
  }, [chat, openURL]);

  return (
    <>
      <Toolbar chat={chat} state={state} />
      <main>
        {state.libraryError && (
          <Failure title="The model library could not be read" message={state.libraryError}>
            <button onClick={() => void chat.refresh()}>Retry</button>
          </Failure>
        )}
        {state.loadError && (
          <Failure title="The model could not be loaded" message={state.loadError}>
            <button onClick={() => chat.choose(state.selected)}>Retry</button>
          </Failure>
        )}
        {state.loaded?.notes?.map((note) => (
          <p class="note" role="note" key={note}>
            {sentence(note)}
          </p>
        ))}
        {state.turns.length > 0 ? (
          <Transcript chat={chat} state={state} />
        ) : (
          !state.loadError && <Welcome chat={chat} state={state} />
        )}
      </main>
      <Composer chat={chat} state={state} />
    </>
  );
}

/** Handles what no one component owns, and returns the function that undoes it. */
function listenToWindow(chat: Chat, openURL: OpenURL): () => void {
  const listening = new AbortController();
  const options = { signal: listening.signal };

  function onKeyDown(event: KeyboardEvent) {
    // On a Mac, Control-N moves the caret down a line.
    const command = navigator.userAgent.includes("Mac") ? event.metaKey : event.ctrlKey;
    if (isComposing(event)) return;
    if (event.key === "Escape") chat.stop();
    else if (command && event.key === "n") chat.newChat();
    else return;
    event.preventDefault();
  }

  function onClick(event: MouseEvent) {
    const link = event.target instanceof Element && event.target.closest("a");
    if (!link) return;
    event.preventDefault();
    if (event.button !== 2) openURL(link.href);
  }

  addEventListener("keydown", onKeyDown, options);
  // Models are imported in a terminal, so the library may have changed whenever the user comes back.
  addEventListener("focus", () => void chat.refresh(), options);
  // Left alone, the webview would replace this page with a clicked link or a dropped file.
  addEventListener("click", onClick, options);
  addEventListener("auxclick", onClick, options);
  for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault(), options);
  return () => listening.abort();
}
