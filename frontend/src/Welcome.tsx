import type { Chat, State } from "./chat";

/** Fills the window while the chat is empty. */
export function Welcome({ chat, state }: { chat: Chat; state: State }) {
  if (!state.models) return null;
  if (state.selected) {
    return (
      <div class="welcome">
        <h1>Ask anything</h1>
        <p>The model runs on this computer. Nothing you type leaves it.</p>
      </div>
    );
  }
  return (
    <div class="welcome">
      <h1>{state.models.length === 0 ? "No models yet" : "No usable models"}</h1>
      {state.models.map((model) => (
        <p key={model.name}>
          {model.name}: {model.problem}
        </p>
      ))}
      <p>Import one in a terminal, from Hugging Face or a folder. This one is small (a 2.7 GB download):</p>
      <code>sluice import ibm-granite/granite-3.1-1b-a400m-instruct</code>
      <button onClick={() => void chat.refresh()}>Check again</button>
    </div>
  );
}
