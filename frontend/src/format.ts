import type { Figures, Fit, LayerRange } from "./bridge";

/** Binary units, as the command prints them. */
export function size(bytes: number): string {
  const mebibytes = bytes / 2 ** 20;
  if (bytes > 0 && mebibytes < 0.5) return `${Math.ceil(bytes / 1024)} KiB`;
  if (mebibytes >= 1024) return `${Number((mebibytes / 1024).toFixed(1))} GiB`;
  return `${Number(mebibytes.toFixed(mebibytes < 10 ? 1 : 0))} MiB`;
}

export function measuredSize(bytes?: number | null): string {
  return bytes == null ? "unavailable" : size(bytes);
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

/** Makes a sentence of a Go error. What is only for the command's users is in brackets, after a flag or a variable. */
export function sentence(message: string): string {
  const text = capitalized(message.trim().replace(/ \((--|SLUICE_)[^)]*\)/g, ""));
  return /[.!?]$/.test(text) ? text : `${text}.`;
}

/** Whether the remedy for an error is on the Memory page. */
export function blamesMemory(message: string): boolean {
  return /budget|left free/.test(message);
}

/** The figures that were measured for a reply. */
export function replyFigures({ decode_tps, ttft_ms, cache_hit_rate, reused_prefix_tokens, lossy }: Figures): string[] {
  const figures = [];
  if (decode_tps != null) figures.push(`${decode_tps.toFixed(decode_tps < 1 ? 2 : 1)} tokens/s`);
  if (ttft_ms != null) {
    figures.push(`${ttft_ms < 1000 ? `${Math.ceil(ttft_ms)} ms` : `${(ttft_ms / 1000).toFixed(1)} s`} to first token`);
  }
  if (cache_hit_rate != null) figures.push(`${percent(cache_hit_rate)} hit rate`);
  if (reused_prefix_tokens > 0) figures.push(`${count(reused_prefix_tokens, "token")} reused`);
  if (lossy) figures.push("lossy (bounded KV)");
  return figures;
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function parameters(number: number): string {
  return number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 2 });
}

export function timeLeft(seconds: number): string {
  if (seconds < 60) return `${Math.max(1, Math.ceil(seconds))} s left`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min left` : `${Math.floor(minutes / 60)} h ${minutes % 60} min left`;
}

/** Says how a model would run within a budget. The share of its experts in memory is estimated unless it is given. */
export function residency({ least_budget, fixed_bytes, expert_bytes }: Fit, budget: number, actual?: number): string {
  if (budget < least_budget) return `Does not fit: it needs ${size(least_budget)}`;
  const share = actual ?? (expert_bytes === 0 ? 1 : Math.min(1, (budget - fixed_bytes) / expert_bytes));
  return share === 1 ? "All of it in memory" : `${percent(share)} of its experts in memory, the rest streamed`;
}

/** Counts layers from 1. */
export function layerRange({ first_layer: first, end_layer: end }: LayerRange): string {
  return end === first + 1 ? `Layer ${end}` : `Layers ${first + 1} to ${end}`;
}

/** The other machine of a split whose memory a reply's stage waits for, if it does. */
export function awaitedHost(stage = ""): string | undefined {
  return /^waiting for memory on (.+)/.exec(stage)?.[1];
}

/** The sidebar's heading for a time. */
export function period(time: number, now = new Date()): string {
  const daysAgo = (days: number) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - days).getTime();
  if (time >= daysAgo(0)) return "Today";
  if (time >= daysAgo(1)) return "Yesterday";
  if (time >= daysAgo(7)) return "Previous 7 days";
  return new Date(time).toLocaleDateString("en", { month: "long", year: "numeric" });
}

/** A date and a time to the second, since two runs may start in one minute. */
export function moment(time: string): string {
  return new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
}

export function baseName(path: string): string {
  return path.split("/").findLast(Boolean) ?? path;
}
