import { useState } from "preact/hooks";
import { Chats, type Conversation, messageOf } from "../bridge";
import { Choices, Dialog } from "../controls/Dialog";
import { Notice } from "../controls/Notice";
import { useResult } from "../controls/useResult";
import { selectedModel } from "../state/app";
import { configure, thread } from "../state/chat";

/** The ranges are those of generate.Sampling.Validate. */
const numbers: { key: keyof Conversation["sampling"]; label: string; min: number; max: number; whole?: boolean }[] = [
  { key: "temperature", label: "Temperature", min: 0, max: 100 },
  { key: "top_p", label: "Top-p", min: 0, max: 1 },
  { key: "top_k", label: "Top-k", min: 0, max: 2 ** 30, whole: true },
  { key: "min_p", label: "Min-p", min: 0, max: 1 },
  { key: "repetition_penalty", label: "Repetition penalty", min: 0.01, max: 100 },
  { key: "presence_penalty", label: "Presence penalty", min: -100, max: 100 },
  { key: "frequency_penalty", label: "Frequency penalty", min: -100, max: 100 },
  { key: "seed", label: "Seed", min: 0, max: Number.MAX_SAFE_INTEGER, whole: true },
];

const thinkingLabels: Record<string, string> = {
  on: "On",
  off: "Off",
  low: "Low effort",
  medium: "Medium effort",
  high: "High effort",
};

const typed = ({ value }: HTMLInputElement) => (value === "" ? undefined : Number(value));

/** The system prompt, sampling and thinking of the open conversation. */
export function ChatSettings({ onClose }: { onClose: () => void }) {
  const { id, ...saved } = thread.value.conversation;
  const [{ system, sampling, max_tokens, thinking, drop_oldest }, setAll] = useState(saved);
  const [error, setError] = useState("");
  const model = selectedModel.value;
  const choices = useResult(() => Chats.ThinkingChoices(model), [model]).value ?? [];
  const set = (change: Partial<Conversation>) => setAll((before) => ({ ...before, ...change }));

  function save() {
    configure(id, { system, sampling, max_tokens, thinking, drop_oldest }).then(onClose, (cause: unknown) =>
      setError(messageOf(cause)),
    );
  }

  return (
    <Dialog title="Chat settings" onClose={onClose} onSubmit={save}>
      <label class="stacked">
        System prompt
        <textarea
          autocorrect="off"
          rows={4}
          dir="auto"
          value={system}
          onInput={(event) => set({ system: event.currentTarget.value })}
        />
      </label>
      <div class="numbers">
        {numbers.map(({ key, label, min, max, whole }) => (
          <label class="stacked" key={key}>
            {label}
            <input
              type="number"
              min={min}
              max={max}
              step={whole ? 1 : "any"}
              placeholder={key === "seed" ? "Random" : "Default"}
              defaultValue={saved.sampling[key]}
              onInput={(event) => set({ sampling: { ...sampling, [key]: typed(event.currentTarget) } })}
            />
          </label>
        ))}
        <label class="stacked">
          Most tokens
          <input
            type="number"
            min={1}
            max={2 ** 30}
            placeholder="No limit"
            defaultValue={saved.max_tokens || undefined}
            onInput={(event) => set({ max_tokens: typed(event.currentTarget) ?? 0 })}
          />
        </label>
      </div>
      {choices.length > 0 && (
        <label class="stacked">
          Thinking
          {/* A choice that only another model allows is kept, and this one takes its default. */}
          <select
            value={choices.includes(thinking) ? thinking : ""}
            onChange={(event) => set({ thinking: event.currentTarget.value })}
          >
            <option value="">Default</option>
            {choices.map((choice) => (
              <option key={choice} value={choice}>
                {thinkingLabels[choice]}
              </option>
            ))}
          </select>
        </label>
      )}
      <label class="check">
        <input
          type="checkbox"
          checked={drop_oldest}
          onChange={(event) => set({ drop_oldest: event.currentTarget.checked })}
        />
        Leave out the oldest messages when the context is full
      </label>
      {error && <Notice failure message={error} />}
      <Choices onCancel={onClose}>
        <button class="primary">Save</button>
      </Choices>
    </Dialog>
  );
}
