import { ArrowDown } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "../controls/Button";
import { sought, thread } from "../state/chat";
import { Question } from "./Question";
import { Reply } from "./Reply";

/** Messages are drawn from the end, this many at a time, as the reader nears the top. */
const batch = 20;
const nearTop = 1200;
const nearEnd = 24;

/** One conversation's messages. It follows a growing reply unless the reader has scrolled away. */
export function Transcript() {
  const { turns } = thread.value;
  const soughtAt = turns.findIndex((turn) => turn.id === sought.value);
  const [drawnFrom, setDrawnFrom] = useState(Math.max(0, turns.length - batch));
  const first = Math.max(0, Math.min(drawnFrom, turns.length - batch, soughtAt < 0 ? Infinity : soughtAt - 4));
  const [following, setFollowing] = useState(true);
  const scroller = useRef<HTMLDivElement>(null);
  const place = useRef({ following: true, top: 0, height: 0 });

  function follow(yes: boolean) {
    place.current.following = yes;
    setFollowing(yes);
    if (yes) scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => place.current.following && follow(true));
    for (const element of [scroller.current, scroller.current?.firstElementChild])
      if (element) observer.observe(element);
    return () => observer.disconnect();
  }, []);

  // WebKit has no scroll anchoring, so what is added above is scrolled past by hand.
  useLayoutEffect(() => {
    if (scroller.current && place.current.height)
      scroller.current.scrollTop += scroller.current.scrollHeight - place.current.height;
    place.current.height = 0;
    setDrawnFrom(first);
  }, [first]);

  const newest = turns.at(-1);
  useLayoutEffect(() => {
    if (newest?.status === "running") follow(true);
  }, [newest?.id]);

  useLayoutEffect(() => {
    const found = document.getElementById(sought.value);
    if (!found) return;
    follow(false);
    found.scrollIntoView({ block: "start" });
    found.animate({ background: ["var(--found)", "transparent"] }, 1600);
  }, [sought.value]);

  function onScroll({ currentTarget: { scrollTop, scrollHeight, clientHeight } }: { currentTarget: HTMLElement }) {
    // Text may have grown since a scroll of our own, so only a move upwards lets go of the end.
    if (scrollHeight - scrollTop - clientHeight < nearEnd) {
      place.current.following = true;
    } else if (scrollTop < place.current.top) {
      place.current.following = false;
    }
    setFollowing(place.current.following);
    place.current.top = scrollTop;
    if (scrollTop < nearTop && first > 0) {
      place.current.height = scrollHeight;
      setDrawnFrom(Math.max(0, first - batch));
    }
  }

  return (
    <div class="transcript">
      <div class="scroller" ref={scroller} role="log" aria-label="Conversation" tabIndex={0} onScroll={onScroll}>
        <div>
          {turns.slice(first).map((turn, at) =>
            // Keyed by position, so that the branch buttons keep the focus.
            turn.role === "user" ? (
              <Question key={first + at} turn={turn} />
            ) : (
              <Reply key={first + at} turn={turn} last={turn === newest} />
            ),
          )}
        </div>
      </div>
      {!following && (
        <IconButton class="icon to-end" icon={ArrowDown} label="Go to the end" onClick={() => follow(true)} />
      )}
    </div>
  );
}
