import { RefreshCw } from "lucide-preact";
import type { Progress, Turn } from "../bridge";
import { CopyButton, IconButton } from "../controls/Button";
import { Notice } from "../controls/Notice";
import { ProgressBar } from "../controls/ProgressBar";
import { awaitedHost, blamesMemory, count, replyFigures, size } from "../format";
import { app, go } from "../state/app";
import { busy, focusComposer, liveOf, regenerate, stop } from "../state/chat";
import { Branches } from "./Branches";
import { ContextFull } from "./ContextFull";
import { Markdown } from "./Markdown";

const endings: Record<string, string> = {
  stopped: "Stopped",
  interrupted: "Interrupted",
  failed: "Failed",
  full: "Context full",
};

/** An assistant's message. Only the last one offers a way out of a failure. */
export function Reply({ turn, last }: { turn: Turn; last: boolean }) {
  const running = turn.status === "running";
  const live = running ? liveOf(turn.id).value : undefined;
  const { content, reasoning } = live ?? turn;
  const { figures } = turn;
  const facts = [endings[turn.status] ?? [], figures ? replyFigures(figures) : []].flat();
  if (figures?.notice && !figures.full) facts.unshift(figures.notice);
  if (figures?.omitted) facts.push(`${count(figures.omitted, "early message")} left out`);

  return (
    <article class="reply" id={turn.id} aria-label="Reply" aria-busy={running && !live?.pause}>
      {reasoning && (
        // It is open while it is all there is to see, and folds when the answer starts.
        <details class="reasoning" open={running && !content}>
          <summary>{running && !content ? "Thinking…" : "Reasoning"}</summary>
          <Markdown text={reasoning} />
        </details>
      )}
      {content && <Markdown text={content} />}
      {live?.pause && <Paused pause={live.pause} />}
      {running && !content && !reasoning && !live?.pause && <Preparing model={turn.model} progress={live?.progress} />}
      {last && turn.status === "failed" && (
        <Notice failure title="The reply failed" message={turn.error}>
          <button onClick={() => regenerate(turn)}>Retry</button>
          {blamesMemory(turn.error) && <button onClick={() => go("memory")}>Change the budget…</button>}
        </Notice>
      )}
      {last && figures?.full && <ContextFull turn={turn} figures={figures} />}
      {!running && (
        <footer>
          <Branches turn={turn} />
          <span class="actions">
            {content && <CopyButton label="Copy reply" text={content} />}
            <IconButton
              icon={RefreshCw}
              label="Regenerate"
              aria-disabled={busy.value}
              onClick={() => regenerate(turn)}
            />
          </span>
          <span class="figures" title={turn.error || turn.model}>
            {facts.join(" · ")}
          </span>
        </footer>
      )}
    </article>
  );
}

function Preparing({ model, progress }: { model: string; progress?: Progress }) {
  const { measuring } = app.value;
  const waiting = measuring?.step ? `Waiting for the ${measuring.kind} to end` : "Waiting for the model";
  return (
    <ProgressBar
      progress={progress}
      tokenStage="reading"
      names={{ "": waiting, loading: `Loading ${model}`, reading: "Reading the prompt" }}
    />
  );
}

function Paused({ pause: { stage, done: allowed, total: needed } }: { pause: Progress }) {
  const spare = allowed < 2 ** 20 ? "none" : `only ${size(allowed)}`;
  const host = awaitedHost(stage);
  const cause = host
    ? "That computer has too little memory to spare for its layers."
    : `The model needs ${size(needed)}, and this computer could spare ${spare}.`;
  return (
    <Notice
      title={host ? `Waiting for memory on ${host}` : "Paused for other apps"}
      message={`${cause} The reply will go on by itself, with the same words, when there is room.`}
    >
      <button
        onClick={() => {
          stop();
          focusComposer();
        }}
      >
        Stop the reply
      </button>
      {!host && <button onClick={() => go("memory")}>Show memory…</button>}
    </Notice>
  );
}
