import { FileDown, X } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { Models, Shell } from "../bridge";
import { Composer } from "../chat/Composer";
import { Transcript } from "../chat/Transcript";
import { Welcome } from "../chat/Welcome";
import { IconButton } from "../controls/Button";
import { Notice } from "../controls/Notice";
import { ProgressBar } from "../controls/ProgressBar";
import { blamesMemory } from "../format";
import { APIPage } from "../pages/APIPage";
import { BenchmarksPage } from "../pages/BenchmarksPage";
import { ImportDialog } from "../pages/ImportDialog";
import { MemoryPage } from "../pages/MemoryPage";
import { ModelsPage } from "../pages/ModelsPage";
import { SettingsPage } from "../pages/SettingsPage";
import { app, attempt, dismiss, drawerOpen, fatal, go, selectedModel, toasts, view, wide } from "../state/app";
import { thread } from "../state/chat";
import { openID } from "../state/draft";
import { offered } from "../state/imports";
import { RenameDialog } from "./chatActions";
import { Sidebar } from "./Sidebar";
import { StatusBar } from "./StatusBar";
import { Toolbar } from "./Toolbar";

export function App() {
  if (fatal.value) {
    return (
      <main class="welcome">
        <Notice failure title="Sluice cannot start" message={fatal.value}>
          <button onClick={() => void Shell.Quit()}>Quit</button>
        </Notice>
      </main>
    );
  }
  const [source] = offered.value;
  return (
    <>
      {drawerOpen.value && <div class="drawer-cover" onClick={() => (drawerOpen.value = false)} />}
      {(wide.value || drawerOpen.value) && <Sidebar />}
      <div class="column" inert={drawerOpen.value}>
        <Toolbar />
        <main>
          <Banners />
          {view.value === "chat" && <ChatPage />}
          {view.value === "models" && <ModelsPage />}
          {view.value === "memory" && <MemoryPage />}
          {view.value === "benchmarks" && <BenchmarksPage />}
          {view.value === "api" && <APIPage />}
          {view.value === "settings" && <SettingsPage />}
        </main>
        <StatusBar />
      </div>
      <Toasts />
      <DropHint />
      <RenameDialog />
      {source !== undefined && <ImportDialog key={source} source={source} />}
    </>
  );
}

function ChatPage() {
  return (
    <>
      {thread.value.turns.length > 0 ? <Transcript key={openID.value} /> : <Welcome />}
      <Composer />
    </>
  );
}

/** News of the model and the library, above whatever page is open. */
function Banners() {
  const { loading, load_error, library_error, notices, loaded, replies, measuring, api } = app.value;
  const ahead = measuring?.kind ?? (replies.length > 0 ? "reply" : "");
  // A measurement loads its model again and again, and its notes would blink.
  const notes = measuring ? [] : (loaded?.notes ?? []);
  const [seen, setSeen] = useState<string[]>([]);
  return (
    <div class="banners">
      {loading && (
        <div class="loading">
          <ProgressBar
            progress={loading.progress}
            names={{
              "": ahead ? `Waiting for the ${ahead} to end` : `Loading ${loading.model}`,
              loading: `Loading ${loading.model}`,
            }}
          />
          <IconButton icon={X} label="Stop loading" onClick={() => attempt(Models.CancelLoad())} />
        </div>
      )}
      {load_error && (
        <Notice failure title="The model could not be loaded" message={load_error}>
          <button onClick={() => attempt(Models.Load(selectedModel.value))}>Retry</button>
          {blamesMemory(load_error) && view.value !== "memory" && (
            <button onClick={() => go("memory")}>Change the budget…</button>
          )}
          <button onClick={() => attempt(Models.CancelLoad())}>Dismiss</button>
        </Notice>
      )}
      {api.problem && view.value !== "api" && !seen.includes(api.problem) && (
        <Notice failure title="The local API could not start" message={api.problem}>
          <button onClick={() => go("api")}>Show its settings…</button>
          <button onClick={() => setSeen([...seen, api.problem])}>Dismiss</button>
        </Notice>
      )}
      {library_error && <Notice failure title="The library could not be read" message={library_error} />}
      {[...notices, ...notes]
        .filter((notice) => !seen.includes(notice))
        .map((notice) => (
          <Notice key={notice} message={notice}>
            <button onClick={() => setSeen([...seen, notice])}>OK</button>
          </Notice>
        ))}
    </div>
  );
}

function Toasts() {
  return (
    <div class="toasts" role="region" aria-label="Notifications" aria-live="polite">
      {toasts.value.map((shown) => (
        <div class={shown.failure ? "toast failure" : "toast"} role={shown.failure ? "alert" : undefined} key={shown}>
          <span>{shown.text}</span>
          {shown.action && (
            <button
              class="link"
              onClick={() => {
                shown.action?.run();
                dismiss(shown);
              }}
            >
              {shown.action.label}
            </button>
          )}
          <IconButton icon={X} label="Dismiss" onClick={() => dismiss(shown)} />
        </div>
      ))}
    </div>
  );
}

/** Shows while something is dragged over the window. Webviews do not all report the end of a drag, but they repeat it. */
function DropHint() {
  const [dragging, setDragging] = useState(false);
  useEffect(() => {
    let timer: number | undefined;
    function over() {
      setDragging(true);
      clearTimeout(timer);
      timer = window.setTimeout(() => setDragging(false), 400);
    }
    addEventListener("dragover", over);
    return () => removeEventListener("dragover", over);
  }, []);
  return dragging ? (
    <div class="drop-hint">
      <FileDown aria-hidden />
      {view.value === "models"
        ? "Drop a model’s folder to import it"
        : "Drop files to attach them, or a model to import it"}
    </div>
  ) : null;
}
