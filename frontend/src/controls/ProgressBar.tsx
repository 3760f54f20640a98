import { useRef } from "preact/hooks";
import type { Progress } from "../bridge";
import { capitalized, size, timeLeft } from "../format";

/** A rate over less time than this is mostly noise. */
const settleMillis = 400;

interface Props {
  progress?: Progress;
  /** What a stage is called, if not by its own name; "" is the wait before the first. */
  names?: Record<string, string>;
  /** The stage that counts tokens, not bytes. */
  tokenStage?: string;
}

/** Shows a stage, how far it has come, and the time left at its rate so far. */
export function ProgressBar({ progress, names = {}, tokenStage }: Props) {
  const { stage, done, total } = progress ?? { stage: "", done: 0, total: 0 };
  const start = useRef({ stage, done, time: performance.now() });
  if (start.current.stage !== stage || done < start.current.done)
    start.current = { stage, done, time: performance.now() };

  const [elapsed, gained] = [performance.now() - start.current.time, done - start.current.done];
  const facts = [];
  if (total > 0) {
    facts.push(
      stage === tokenStage
        ? `${done.toLocaleString("en")} of ${total.toLocaleString("en")} tokens`
        : `${size(done)} of ${size(total)}`,
    );
  }
  if (gained > 0 && elapsed > settleMillis) facts.push(timeLeft(((total - done) / gained) * (elapsed / 1000)));
  const name = names[stage] ?? capitalized(stage || "starting");

  return (
    <div class="progress">
      <div>
        <span>{name}…</span>
        <span>{facts.join(" · ")}</span>
      </div>
      <progress aria-label={name} max={total || 1} value={total > 0 ? done : 0} />
    </div>
  );
}
