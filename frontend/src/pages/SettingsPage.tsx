import { X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Chats, Shell } from "../bridge";
import { IconButton } from "../controls/Button";
import { count, sentence, size } from "../format";
import { keyLabel } from "../keys";
import { shortcuts } from "../shortcuts";
import { app, attempt, go, toast } from "../state/app";
import { exportChats } from "../state/chat";
import { relist } from "../state/history";
import { DiskCache } from "./DiskCache";

async function importChats(): Promise<void> {
  const imported = (await Chats.Import().finally(() => void relist())) as { added: number; skipped: number } | null;
  if (imported)
    toast({
      text: `Imported ${count(imported.added, "chat")}${imported.skipped ? `; ${imported.skipped} already here` : ""}`,
    });
}

export function SettingsPage() {
  const { settings, starts_at_login, api } = app.value;
  const first = useRef<HTMLSelectElement>(null);
  useLayoutEffect(() => first.current?.focus(), []);
  return (
    <div class="page">
      <section>
        <h2>General</h2>
        <ul class="rows">
          <li>
            <label for="appearance">Appearance</label>
            <select
              id="appearance"
              ref={first}
              value={settings.appearance}
              onChange={(event) => attempt(Shell.SetAppearance(event.currentTarget.value))}
            >
              <option value="system">System</option>
              <option value="light">Light</option>
              <option value="dark">Dark</option>
            </select>
          </li>
          <li>
            <label for="login">Start at login</label>
            <input
              id="login"
              type="checkbox"
              role="switch"
              checked={starts_at_login}
              onChange={(event) => attempt(Shell.SetStartsAtLogin(event.currentTarget.checked))}
            />
          </li>
          <Hotkey />
          <li>
            <div>Memory budget</div>
            <button aria-label="Change the memory budget" onClick={() => go("memory")}>
              {settings.budget ? size(settings.budget) : "Automatic"}…
            </button>
          </li>
          <li>
            <div>Local API</div>
            <button aria-label="Set up the local API" onClick={() => go("api")}>
              {api.url ? "On" : api.problem ? "Failed" : "Off"}…
            </button>
          </li>
        </ul>
      </section>
      <section>
        <h2>Chats</h2>
        <ul class="rows">
          <li>
            <div>Export all</div>
            <button onClick={() => attempt(exportChats([], "markdown", "Sluice chats"))}>Markdown…</button>
            <button onClick={() => attempt(exportChats([], "json", "Sluice chats"))}>JSON…</button>
          </li>
          <li>
            <div>Import from JSON</div>
            <button onClick={() => attempt(importChats())}>Import…</button>
          </li>
        </ul>
      </section>
      <DiskCache />
      <section>
        <h2>Keyboard</h2>
        <ul class="rows keys">
          {shortcuts.map(({ key, does }) => (
            <li key={key}>
              <div>{does}</div>
              <kbd>{keyLabel(`command+${key}`)}</kbd>
            </li>
          ))}
          <li>
            <div>Edit the last message</div>
            <kbd>↑</kbd>
          </li>
          <li>
            <div>Go back, or hide the window</div>
            <kbd>Esc</kbd>
          </li>
        </ul>
      </section>
      <p>
        <button onClick={() => attempt(Shell.Quit())}>Quit Sluice</button>
      </p>
    </div>
  );
}

function Hotkey() {
  const { settings, hotkey_problem } = app.value;
  const [recording, setRecording] = useState(false);

  function record(event: KeyboardEvent) {
    if (!recording || event.key === "Tab") return;
    event.preventDefault();
    if (["Control", "Alt", "Shift", "Meta"].includes(event.key)) return;
    setRecording(false);
    if (event.key === "Escape") return;
    const held = { ctrl: event.ctrlKey, alt: event.altKey, shift: event.shiftKey, cmd: event.metaKey };
    const modifiers = Object.entries(held).flatMap(([name, down]) => (down ? name : []));
    // The code names the key itself, where Option would turn its character into another.
    attempt(Shell.SetHotkey([...modifiers, event.code.replace(/^(Key|Digit)/, "").toLowerCase()].join("+")));
  }

  const label = recording ? "Press the keys…" : settings.hotkey ? keyLabel(settings.hotkey) : "None";
  return (
    <li>
      <div>
        Show or hide Sluice
        {hotkey_problem && <small class="short">{sentence(hotkey_problem)}</small>}
      </div>
      <button
        aria-label={`Hotkey: ${label}`}
        onClick={(event) => {
          event.currentTarget.focus(); // WebKit does not focus a clicked button
          setRecording(true);
        }}
        onKeyDown={record}
        onKeyUp={(event) => event.altKey && event.preventDefault()}
        onBlur={() => setRecording(false)}
      >
        {label}
      </button>
      {settings.hotkey && (
        <IconButton icon={X} label="Remove the hotkey" onClick={() => attempt(Shell.SetHotkey(""))} />
      )}
    </li>
  );
}
