import { useComputed } from "@preact/signals";
import { count } from "../format";
import { app, go, selectedModel } from "../state/app";
import { liveOf, runningReply, thread } from "../state/chat";
import { draft } from "../state/draft";

/** The conversation so far and the files about to be sent, against what the model and the budget hold. */
export function ContextMeter() {
  const figures = thread.value.turns.findLast((turn) => turn.figures?.prompt_tokens)?.figures;
  const beingRead = useComputed(() => {
    const progress = runningReply.value ? liveOf(runningReply.value).value?.progress : undefined;
    return progress?.stage === "reading" ? progress.total : 0;
  });
  const past = Math.max(beingRead.value, figures ? figures.prompt_tokens + figures.reply_tokens : 0);
  const used = draft.value.attached.reduce((sum, { file }) => sum + (file?.tokens ?? 0), past);
  const { loaded, settings } = app.value;

  // A reply that is running keeps the bound that it began with.
  const { sink, window } = runningReply.value && loaded ? loaded : settings;
  if (window > 0) return <Bounded used={used} sink={sink} window={window} />;
  if (loaded?.name !== selectedModel.value || loaded.lossy)
    return <span class="context">{used > 0 && count(used, "token")}</span>;

  const limit = loaded.budget_tokens;
  const why =
    limit < loaded.context_tokens
      ? `: the budget holds ${count(limit, "token")} of the model's ${loaded.context_tokens.toLocaleString("en")}`
      : "";
  return (
    <Meter used={used} limit={limit} warn={used / limit > 0.9} title={`Context${why}`}>
      {`${used.toLocaleString("en")} of ${count(limit, "token")}`}
    </Meter>
  );
}

/** Such a context is never full: it forgets. */
function Bounded({ used, sink, window }: { used: number; sink: number; window: number }) {
  const kept = sink + window;
  const rule = `the model keeps only the first ${sink.toLocaleString("en")} and the latest ${count(window, "token")}`;
  return (
    <>
      <button class="lossy" aria-label={`Lossy: ${rule}`} title={`Bounded KV: ${rule}`} onClick={() => go("memory")}>
        Lossy
      </button>
      <Meter used={used} limit={kept} title={`Context: ${rule}`}>
        {used > kept
          ? `keeps ${kept.toLocaleString("en")} of ${count(used, "token")}`
          : `${used.toLocaleString("en")} of ${count(kept, "token")}`}
      </Meter>
    </>
  );
}

function Meter(props: { used: number; limit: number; warn?: boolean; title: string; children: string }) {
  const { used, limit, warn, title, children: text } = props;
  return (
    <span
      class={warn ? "context nearly-full" : "context"}
      role="meter"
      aria-label="Context"
      aria-valuenow={Math.min(used, limit)}
      aria-valuemax={limit}
      aria-valuetext={text}
      title={title}
    >
      {text}
      <svg viewBox="0 0 16 16" aria-hidden>
        <circle cx="8" cy="8" r="6" />
        <circle cx="8" cy="8" r="6" pathLength="1" stroke-dasharray={`${Math.min(1, used / limit)} 1`} />
      </svg>
    </span>
  );
}
