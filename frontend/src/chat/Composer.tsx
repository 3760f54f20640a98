import { useComputed } from "@preact/signals";
import { ArrowUp, Paperclip, SlidersHorizontal, Square } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "../controls/Button";
import { count } from "../format";
import { isComposing, isSubmit } from "../keys";
import { pickAttachments } from "../shortcuts";
import { app, selectedModel } from "../state/app";
import { canSend, editing, focusRequests, liveOf, runningReply, send, stop, thread } from "../state/chat";
import { detach, draft, editDraft, openID } from "../state/draft";
import { ChatSettings } from "./ChatSettings";
import { Chip, Field } from "./Field";

export function Composer() {
  const field = useRef<HTMLTextAreaElement>(null);
  const [settingsOpen, setSettingsOpen] = useState(false);
  const { text, attached } = draft.value;
  const { system, sampling, max_tokens } = thread.value.conversation;
  const adjusted = system !== "" || max_tokens > 0 || Object.values(sampling).some((value) => value != null);

  useLayoutEffect(() => field.current?.focus(), [focusRequests.value]);

  function onKeyDown(event: KeyboardEvent) {
    if (isSubmit(event)) {
      event.preventDefault();
      void send();
    } else if (event.key === "ArrowUp" && text === "" && !isComposing(event)) {
      event.preventDefault();
      editing.value = thread.value.turns.findLast((turn) => turn.role === "user")?.id ?? "";
    }
  }

  return (
    <div class="composer box">
      <ul class="chips" aria-label="Attachments">
        {attached.map(({ key, name, file }) => (
          <Chip key={key} name={name} file={file} onRemove={() => detach(openID.value, key)} />
        ))}
      </ul>
      <Field
        fieldRef={field}
        aria-label="Message"
        placeholder="Message"
        value={text}
        onInput={({ currentTarget: { value } }) => editDraft(openID.value, () => ({ text: value }))}
        onKeyDown={onKeyDown}
      />
      <div class="tools">
        <IconButton icon={Paperclip} label="Attach files" shortcut="o" onClick={pickAttachments} />
        <IconButton
          class={adjusted ? "icon lit" : "icon"}
          icon={SlidersHorizontal}
          label="Chat settings"
          onClick={() => setSettingsOpen(true)}
        />
        <ContextMeter />
        {runningReply.value ? (
          <IconButton class="icon round stop" icon={Square} label="Stop" shortcut="." onClick={stop} />
        ) : (
          <IconButton
            class="icon round"
            icon={ArrowUp}
            label="Send"
            aria-disabled={!canSend.value}
            onClick={() => void send()}
          />
        )}
      </div>
      {settingsOpen && <ChatSettings onClose={() => setSettingsOpen(false)} />}
    </div>
  );
}

/** The conversation so far and the files about to be sent, against what the model and the budget hold. */
function ContextMeter() {
  const figures = thread.value.turns.findLast((turn) => turn.figures?.prompt_tokens)?.figures;
  const beingRead = useComputed(() => {
    const progress = runningReply.value ? liveOf(runningReply.value).value?.progress : undefined;
    return progress?.stage === "reading" ? progress.total : 0;
  });
  const past = Math.max(beingRead.value, figures ? figures.prompt_tokens + figures.reply_tokens : 0);
  const used = draft.value.attached.reduce((sum, { file }) => sum + (file?.tokens ?? 0), past);
  const { loaded } = app.value;
  if (loaded?.name !== selectedModel.value) return <span class="context">{used > 0 && count(used, "token")}</span>;

  const limit = loaded.budget_tokens;
  const share = Math.min(1, used / limit);
  const text = `${used.toLocaleString("en")} of ${count(limit, "token")}`;
  const why =
    limit < loaded.context_tokens
      ? `: the budget holds ${count(limit, "token")} of the model's ${loaded.context_tokens.toLocaleString("en")}`
      : "";
  return (
    <span
      class={share > 0.9 ? "context nearly-full" : "context"}
      role="meter"
      aria-label="Context"
      aria-valuenow={Math.min(used, limit)}
      aria-valuemax={limit}
      aria-valuetext={text}
      title={`Context${why}`}
    >
      {text}
      <svg viewBox="0 0 16 16" aria-hidden>
        <circle cx="8" cy="8" r="6" />
        <circle cx="8" cy="8" r="6" pathLength="1" stroke-dasharray={`${share} 1`} />
      </svg>
    </span>
  );
}
