import {
  ChartColumn,
  ChevronDown,
  ChevronLeft,
  Download,
  Ellipsis,
  Maximize2,
  Minimize2,
  PanelLeft,
  Plug,
  SquarePen,
} from "lucide-preact";
import { clientWork } from "../api/activity";
import { Models } from "../bridge";
import { IconButton } from "../controls/Button";
import { Menu, type MenuItem } from "../controls/Menu";
import { capitalized, percent, size } from "../format";
import { toggleExpanded } from "../shortcuts";
import { app, attempt, drawerOpen, go, selectedModel, view, wide } from "../state/app";
import { result, showBenchmarks, unseen } from "../state/bench";
import { focusComposer, newChat, thread } from "../state/chat";
import { chatActions } from "./chatActions";

export function Toolbar() {
  const { conversation } = thread.value;
  const { expanded } = app.value.settings;
  const chatting = view.value === "chat";
  const reading = view.value === "benchmarks" && Boolean(result.value);
  return (
    <header class="toolbar">
      {reading && <IconButton icon={ChevronLeft} label="Back to the benchmarks" onClick={showBenchmarks} />}
      {!chatting && !reading && <IconButton icon={ChevronLeft} label="Back to the chat" onClick={focusComposer} />}
      {chatting && !wide.value && (
        <IconButton icon={PanelLeft} label="Show chats" onClick={() => (drawerOpen.value = true)} />
      )}
      {chatting ? <ModelMenu /> : <h1>{view.value === "api" ? "Local API" : capitalized(view.value)}</h1>}
      <span class="spacer" />
      {view.value !== "models" && <ImportBadge />}
      {(view.value !== "benchmarks" || reading) && <MeasurementBadge />}
      {view.value !== "api" && <APIBadge />}
      {chatting && conversation.id && (
        <Menu class="icon" aria-label="Chat actions" title="Chat actions" items={chatActions(conversation)}>
          <Ellipsis aria-hidden />
        </Menu>
      )}
      <IconButton icon={SquarePen} label="New chat" shortcut="n" onClick={newChat} />
      <IconButton
        icon={expanded ? Minimize2 : Maximize2}
        label={expanded ? "Shrink to a panel" : "Open as a full window"}
        shortcut="e"
        onClick={toggleExpanded}
      />
    </header>
  );
}

function ModelMenu() {
  const { models, loaded, loading, guard } = app.value;
  const selected = selectedModel.value;
  const items: MenuItem[] = models.map((model) => ({
    label: model.name,
    detail: model.unavailable
      ? "unavailable"
      : model.problem
        ? "damaged"
        : model.remote_bytes > 0
          ? "remote"
          : size(model.bytes),
    checked: model.name === selected,
    disabled: Boolean(model.problem),
    run: () => attempt(Models.Load(model.name)),
  }));
  items.push({ label: "Import and manage…", apart: items.length > 0, run: () => go("models") });
  if (loaded) {
    const label = loaded.name === selected ? "Unload" : `Unload ${loaded.name}`;
    items.push({ label, run: () => attempt(Models.Unload()) });
  }

  const held = guard.state === "paused" || guard.state === "unloaded";
  const status = loaded?.name === selected ? (held ? "paused" : "loaded") : loading ? "loading" : "not loaded";
  return (
    <Menu
      class="model-menu"
      aria-label={selected ? `Model: ${selected}, ${status}` : "Model: none"}
      title={selected && `${selected}, ${status}`}
      items={items}
    >
      <i class="dot" data-status={status} />
      <span>{selected || "No model"}</span>
      <ChevronDown aria-hidden />
    </Menu>
  );
}

/** Keeps a measurement in sight, until its end has been seen. */
function MeasurementBadge() {
  const { measuring } = app.value;
  const ended = unseen.value;
  const kind = (measuring ?? ended)?.kind;
  if (!kind) return null;
  const running = measuring?.share == null ? "…" : percent(measuring.share);
  const text = !ended ? running : ended.error ? "Failed" : ended.cancelled ? "Cancelled" : "Done";
  return (
    <button class="badge" aria-label={`${capitalized(kind)}: ${text}`} onClick={showBenchmarks}>
      <ChartColumn aria-hidden />
      {text}
    </button>
  );
}

/** Says why the model is busy when no chat is. */
function APIBadge() {
  const work = clientWork.value;
  if (!work) return null;
  return (
    <button class="badge" aria-label={`API: ${work}`} title={work} onClick={() => go("api")}>
      <Plug aria-hidden />
      API
    </button>
  );
}

/** Keeps an import, or the fetch that makes a model local, in sight while the user chats. */
function ImportBadge() {
  const shown = [
    ...app.value.imports.map((one) => ({ ...one, title: `Import of ${one.request.name ?? ""}` })),
    ...app.value.fetches.map((one) => ({ ...one, title: `Making ${one.model} local` })),
  ].find((one) => one.status === "running" || one.status === "failed");
  if (!shown || app.value.models.length === 0) return null;
  const { done = 0, total = 0 } = shown.progress ?? {};
  const text = shown.status === "failed" ? "Failed" : total > 0 ? percent(done / total) : "…";
  return (
    <button class="badge" aria-label={`${shown.title}: ${text}`} onClick={() => go("models")}>
      <Download aria-hidden />
      {text}
    </button>
  );
}
