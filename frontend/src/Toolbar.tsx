import type { Chat, State } from "./chat";
import { capitalized, modelFigures, size } from "./format";
import { Icon } from "./Icon";
import { Activity } from "./Status";

export function Toolbar({ chat, state }: { chat: Chat; state: State }) {
  const { models = [], selected } = state;
  const label = selected || "No model";
  return (
    <header class="toolbar">
      <div class="model">
        <div class="picker">
          <span aria-hidden="true">{label}</span>
          <Icon name="chevrons" />
          <select
            aria-label="Model"
            value={selected}
            disabled={models.length === 0 || state.replying !== undefined}
            onChange={(event) => chat.choose(event.currentTarget.value)}
          >
            {!models.some((model) => model.name === selected) && (
              <option value={selected} disabled>
                {label}
              </option>
            )}
            {models.map((model) => (
              <option key={model.name} value={model.name}>
                {model.name} ({model.problem ? "damaged" : size(model.bytes)})
              </option>
            ))}
          </select>
        </div>
        <div class="model-state">
          <ModelState state={state} />
        </div>
      </div>
      <button
        class="plain"
        aria-label="New chat"
        aria-keyshortcuts="Meta+N Control+N"
        title="New chat"
        disabled={state.turns.length === 0}
        onClick={() => chat.newChat()}
      >
        <Icon name="compose" />
      </button>
    </header>
  );
}

function ModelState({ state }: { state: State }) {
  if (state.loaded) return <span role="status">{modelFigures(state.loaded).join(" · ")}</span>;
  if (state.loading ?? state.replying) {
    return <Activity label={capitalized(state.progress?.stage ?? "loading")} progress={state.progress} />;
  }
  return <span role="status">{state.selected && !state.loadError ? "Loads with your next message" : "Not loaded"}</span>;
}
