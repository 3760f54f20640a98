import { useLayoutEffect, useRef } from "preact/hooks";
import type { Chat, State, Turn } from "./chat";
import { replyFigures } from "./format";
import { Markdown } from "./Markdown";
import { Activity, Failure } from "./Status";

/** How near the end, in pixels, the reader must be for the view to follow a growing reply. */
const followWithin = 24;

export function Transcript({ chat, state }: { chat: Chat; state: State }) {
  const view = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  const lastTop = useRef(0);

  useLayoutEffect(() => {
    if (state.replying) following.current = true;
  }, [state.replying]);
  useLayoutEffect(() => {
    if (following.current && view.current) view.current.scrollTop = view.current.scrollHeight;
  });

  // A scroll event comes a frame late, when the reply may have grown: only a move upwards means the reader left.
  function onScroll({ scrollTop, scrollHeight, clientHeight }: HTMLElement) {
    if (scrollHeight - scrollTop - clientHeight <= followWithin) following.current = true;
    else if (scrollTop < lastTop.current) following.current = false;
    lastTop.current = scrollTop;
  }

  return (
    <div
      class="transcript"
      role="log"
      aria-label="Conversation"
      tabIndex={0}
      ref={view}
      onScroll={(event) => onScroll(event.currentTarget)}
    >
      {state.turns.map((turn, index) => (
        <div class="turn" key={index}>
          <article class="prompt" aria-label="You" dir="auto">
            {turn.prompt}
          </article>
          <article class="reply" aria-label="Reply" aria-busy={turn.status === "running"}>
            {turn.reply && <Markdown text={turn.reply} />}
            {turn.status === "running" ? (
              !turn.reply && <Waiting state={state} />
            ) : (
              <Outcome turn={turn} chat={index === state.turns.length - 1 ? chat : undefined} />
            )}
          </article>
        </div>
      ))}
    </div>
  );
}

function Waiting({ state }: { state: State }) {
  if (!state.loaded) return <Activity label="Waiting for the model" />;
  return <Activity label="Reading the prompt" progress={state.progress} />;
}

/** How a reply ended. Only the last turn is given the chat, and so can be tried again. */
function Outcome({ turn, chat }: { turn: Turn; chat?: Chat }) {
  const actions = chat && (
    <>
      <button onClick={() => chat.retry()}>Retry</button>
      <button onClick={() => chat.takeBack()}>Edit message</button>
    </>
  );
  if (turn.error) {
    return (
      <Failure title="The reply failed" message={turn.error}>
        {actions}
      </Failure>
    );
  }
  return (
    <>
      <p class="figures">{[...ending(turn), ...(turn.result ? replyFigures(turn.result) : [])].join(" · ")}</p>
      {!turn.reply && actions && <div class="actions">{actions}</div>}
    </>
  );
}

function ending(turn: Turn): string[] {
  if (turn.status === "stopped") return ["Stopped"];
  if (turn.result?.finish_reason === "length") return ["Reached the length limit"];
  return turn.reply ? [] : ["The model said nothing"];
}
