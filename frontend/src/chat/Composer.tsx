import { ArrowUp, Paperclip, SlidersHorizontal, Square } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "../controls/Button";
import { isComposing, isSubmit } from "../keys";
import { pickAttachments } from "../shortcuts";
import { canSend, editing, focusRequests, runningReply, send, stop, thread } from "../state/chat";
import { detach, draft, editDraft, openID } from "../state/draft";
import { ChatSettings } from "./ChatSettings";
import { ContextMeter } from "./ContextMeter";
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
