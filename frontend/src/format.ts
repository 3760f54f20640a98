import type { Loaded, Result } from "./bridge";

/** Binary units, as the command prints them. */
export function size(bytes: number): string {
  const mebibytes = bytes / 2 ** 20;
  if (mebibytes >= 1024) return `${Number((mebibytes / 1024).toFixed(1))} GiB`;
  return `${Number(mebibytes.toFixed(mebibytes < 10 ? 1 : 0))} MiB`;
}

/** Rounding never claims all or nothing for a share that lies between. */
export function percent(share: number): string {
  if (share > 0 && share < 0.01) return "<1%";
  return `${share < 1 ? Math.min(99, Math.round(share * 100)) : 100}%`;
}

/** A first word that looks like a name, such as a file's, keeps its case. */
export function capitalized(text: string): string {
  return text.replace(/^[a-z](?=[a-z]*( |$))/, (letter) => letter.toUpperCase());
}

/** Makes a sentence of a Go error. */
export function sentence(message: string): string {
  const text = capitalized(message.trim());
  return /[.!?]$/.test(text) ? text : `${text}.`;
}

/** The figures that were measured for a reply. */
export function replyFigures({ decode_tps, ttft_ms, cache_hit_rate }: Result): string[] {
  const figures = [];
  if (decode_tps != null) figures.push(`${decode_tps.toFixed(decode_tps < 1 ? 2 : 1)} tokens/s`);
  if (ttft_ms != null) {
    figures.push(`${ttft_ms < 1000 ? `${Math.ceil(ttft_ms)} ms` : `${(ttft_ms / 1000).toFixed(1)} s`} to first token`);
  }
  if (cache_hit_rate != null) figures.push(`${percent(cache_hit_rate)} hit rate`);
  return figures;
}

export function modelFigures({ backend, budget, resident_share }: Loaded): string[] {
  const figures = [backend.toUpperCase(), `${size(budget)} budget`];
  if (resident_share != null) figures.push(`${percent(resident_share)} of experts resident`);
  return figures;
}
