import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../bridge";

export interface Outcome<T> {
  value?: T;
  error?: string;
  /** A call is under way, and the value, if any, is the last one's. */
  pending: boolean;
}

/** Makes a call whenever its inputs change, and keeps the newest outcome. */
export function useResult<T>(call: () => Promise<T>, inputs: unknown[]): Outcome<T> {
  const [outcome, setOutcome] = useState<Outcome<T>>({ pending: true });
  useEffect(() => {
    let current = true;
    setOutcome(({ value }) => ({ value, pending: true }));
    call().then(
      (value) => current && setOutcome({ value, pending: false }),
      (error: unknown) => current && setOutcome({ error: messageOf(error), pending: false }),
    );
    return () => (current = false);
  }, inputs);
  return outcome;
}
