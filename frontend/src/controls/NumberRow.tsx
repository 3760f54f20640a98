import { useId, useState } from "preact/hooks";
import { fail } from "../state/app";

interface Props {
  label: string;
  detail?: string;
  unit: string;
  /** Undefined if it is not known. */
  value?: number;
  min: number;
  max?: number;
  whole?: boolean;
  save: (value: number) => Promise<unknown>;
}

/** A row of settings with a number, which is saved on Enter or on leaving it. A refused one gives way to the saved one. */
export function NumberRow({ label, detail, unit, value, min, max, whole, save }: Props) {
  const id = useId();
  const [typed, setTyped] = useState<string>();

  async function commit(input: HTMLInputElement) {
    try {
      if (!input.validity.valid) {
        const range = max === undefined ? `of at least ${min}` : `from ${min} to ${max.toLocaleString("en")}`;
        throw new Error(`${label}: give a ${whole ? "whole " : ""}number ${range} ${unit}`);
      }
      await save(input.valueAsNumber);
    } catch (error) {
      fail(error);
    }
    setTyped(undefined);
  }

  return (
    <li class="number-row">
      <label for={id}>
        {label}
        {detail && <small>{detail}</small>}
      </label>
      <input
        id={id}
        type="number"
        required
        aria-describedby={`${id}-unit`}
        min={min}
        max={max}
        step={whole ? 1 : "any"}
        value={typed ?? value ?? ""}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onChange={(event) => void commit(event.currentTarget)}
      />
      <small id={`${id}-unit`}>{unit}</small>
    </li>
  );
}

const gibibyte = 2 ** 30;

export const inGibibytes = (bytes?: number) =>
  bytes === undefined ? bytes : Number((bytes / gibibyte).toFixed(bytes < gibibyte ? 3 : 2));

export const fromGibibytes = (gibibytes: number) => Math.round(gibibytes * gibibyte);
