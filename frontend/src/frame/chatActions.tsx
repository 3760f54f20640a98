// What can be done to a conversation, from the sidebar or the toolbar.

import { signal } from "@preact/signals";
import { useRef } from "preact/hooks";
import { Choices, Dialog } from "../controls/Dialog";
import type { MenuItem } from "../controls/Menu";
import { attempt } from "../state/app";
import { configure, exportChats, remove } from "../state/chat";

interface Target {
  id: string;
  title: string;
  pinned: boolean;
}

const renaming = signal<Target | undefined>(undefined);

export function chatActions(target: Target): MenuItem[] {
  const { id, title, pinned } = target;
  return [
    { label: "Rename…", run: () => (renaming.value = target) },
    { label: pinned ? "Unpin" : "Pin", run: () => attempt(configure(id, { pinned: !pinned })) },
    { label: "Export as Markdown…", apart: true, run: () => attempt(exportChats([id], "markdown", title)) },
    { label: "Export as JSON…", run: () => attempt(exportChats([id], "json", title)) },
    { label: "Delete", apart: true, run: () => attempt(remove(id, title)) },
  ];
}

export function RenameDialog() {
  const input = useRef<HTMLInputElement>(null);
  const target = renaming.value;
  if (!target) return null;
  const close = () => (renaming.value = undefined);
  const rename = () => {
    attempt(configure(target.id, { title: input.current?.value.trim() }));
    close();
  };
  return (
    <Dialog title="Rename chat" onClose={close} onSubmit={rename}>
      <input
        ref={input}
        aria-label="Title"
        dir="auto"
        required
        pattern=".*\S.*"
        defaultValue={target.title}
        onFocus={(event) => event.currentTarget.select()}
      />
      <Choices onCancel={close}>
        <button class="primary">Rename</button>
      </Choices>
    </Dialog>
  );
}
