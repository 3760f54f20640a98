// Lays out a verification and a tuning in the shape that package report gives a benchmark.

import type { Cell, Layout, Section, Tuning, Verification } from "../bridge";
import { capitalized, count, moment, percent, sentence, size } from "../format";

type Run = Verification["cpu"];
type Choice = Tuning["choices"][number];
type Trial = Choice["trials"][number];

const words = (text: string, rest?: Partial<Cell>): Cell => ({ text, detail: "", tone: "", numeric: false, ...rest });
const nothing = words("–", { tone: "muted", numeric: true });

function figure(value: number | null | undefined, show: (value: number) => string): Cell {
  return value == null ? words("unavailable", { tone: "muted", numeric: true }) : words(show(value), { numeric: true });
}

const whole = (value: number) => value.toLocaleString("en");
const digits = (value: number) =>
  value !== 0 && value < 0.001 ? value.toExponential(1) : value.toLocaleString("en", { maximumSignificantDigits: 3 });
const duration = (seconds: number) => (seconds < 1 ? `${digits(seconds * 1000)} ms` : `${digits(seconds)} s`);

function section(title: string, head: string[], rows: Cell[][], rest?: Partial<Section>): Section {
  return {
    title,
    folded: false,
    plots: [],
    tables: rows.length > 0 ? [{ title: "", head, rows }] : [],
    notes: [],
    ...rest,
  };
}

export function verdictHeadline({ verdict }: Verification): string {
  if (verdict === "fault") return "The backends disagree: one of them is faulty";
  return verdict === "near_tie" ? "The backends agree, but for a near tie" : "The backends agree";
}

export function verificationLayout(v: Verification): Layout {
  const both = (name: string, of: (run: Run) => number | undefined, show: typeof whole, speedup = nothing) => [
    words(name),
    figure(of(v.cpu), show),
    figure(of(v.mlx), show),
    speedup,
  ];
  const times = (factor?: number) => figure(factor, (value) => `${digits(value)}×`);
  const bound = v.window > 0 ? ` · sink ${whole(v.sink)}, window ${whole(v.window)}` : "";
  return {
    title: verdictHeadline(v),
    subtitle: `${v.model} · the CPU backend against MLX on ${v.mlx_device}${bound}`,
    warnings:
      v.verdict === "fault"
        ? ["Replies may be wrong. To report it, attach what “sluice doctor --report FILE” writes."]
        : [],
    sections: [
      section(
        "Agreement",
        [],
        [
          [words("Outputs identical"), words(v.outputs_identical ? "yes" : "no")],
          [
            words("Common prefix"),
            words(`${whole(v.common_prefix_length)} of ${count(v.cpu.generated_tokens, "token")}`),
          ],
          [words("Largest log-probability gap"), words(digits(v.max_logprob_gap))],
          [words("The CPU backend’s reply"), words(JSON.stringify(v.cpu.text))],
          [words("MLX’s reply"), words(JSON.stringify(v.mlx.text))],
        ],
      ),
      section(
        "Time and memory",
        ["Figure", "CPU", "MLX", "MLX’s speed-up"],
        [
          both("Prefill", (run) => run.prefill_s, duration, times(v.prefill_speedup)),
          both("Generation", (run) => run.generation_s, duration, times(v.generation_speedup)),
          both("Wall time", (run) => run.wall_s, duration, times(v.wall_speedup)),
          both("Prompt tokens", (run) => run.prompt_tokens, whole),
          both("Generated tokens", (run) => run.generated_tokens, whole),
          both("Forward calls", (run) => run.forward_calls, whole),
          both("Peak KV", (run) => run.peak_kv_bytes, size),
          both("Peak activations", (run) => run.peak_activation_bytes, size),
          both("Peak weights", (run) => run.peak_weight_bytes, size),
        ],
        { notes: v.notes.map(sentence) },
      ),
    ],
  };
}

export const backendName = (backend: string) => (backend === "mlx" ? "MLX" : "the CPU backend");

const choiceName = ({ name }: Choice) => name.replace("_", " ").replace("mlp", "MLP");

/** The values that replace defaults, or "" if there are none. */
export function keptValues({ choices }: Tuning): string {
  const changed = choices.filter((choice) => choice.kept !== choice.default);
  return changed.map((choice) => `${choiceName(choice)} ${choice.kept}`).join(", ");
}

export function tuningSummary(tuning: Tuning): string {
  const kept = keptValues(tuning);
  const trials = tuning.choices.flatMap((choice) => choice.trials);
  const some = (verdict: string) => trials.some((trial) => trial.verdict === verdict);
  return [
    kept ? `From its next load the model runs with ${kept}.` : "The model goes on running with the defaults.",
    kept && tuning.inexact && "Choices that are not bit-exact were allowed, so a reply may differ at a near tie.",
    kept && !tuning.inexact && "Its replies stay the same, to the bit.",
    some("not exact") && "A faster choice was left out because it is not bit-exact.",
  ]
    .filter(Boolean)
    .join(" ");
}

const verdictTones: Record<string, string> = { kept: "good", wrong: "bad", skipped: "muted" };

function speed({ phases }: Trial): Cell {
  const lines = phases.map((phase) => `${phase.name} ${phase.speedup.toFixed(2)}×`);
  return lines.length > 0 ? words(lines.join("\n"), { numeric: true }) : nothing;
}

function samples({ median_ms, min_ms, max_ms }: Trial["phases"][number]["default"]): Cell {
  return words(`${digits(median_ms)} ms`, { detail: `${digits(min_ms)} to ${digits(max_ms)}`, numeric: true });
}

export function tuningLayout(tuning: Tuning): Layout {
  const trials = tuning.choices.flatMap((choice) =>
    choice.trials.map((trial) => ({
      ...trial,
      label: words(`${capitalized(choiceName(choice))} ${trial.value}`, { detail: `against ${choice.default}` }),
    })),
  );
  const absent = tuning.choices.filter((choice) => choice.absent);
  return {
    title: keptValues(tuning) ? "Tuning found faster choices" : "The defaults stay",
    subtitle: `${tuning.model} on ${backendName(tuning.backend)} · ${moment(String(tuning.time))} · took ${duration(tuning.seconds)}`,
    warnings: trials
      .filter((trial) => trial.verdict === "wrong")
      .map((trial) => `${trial.label.text} gave wrong results, and was not kept. ${sentence(trial.reason)}`),
    sections: [
      section(
        "Trials",
        ["Choice", "Speed", "Verdict"],
        trials.map((trial) => [
          trial.label,
          speed(trial),
          words(trial.verdict, { detail: sentence(trial.reason), tone: verdictTones[trial.verdict] ?? "" }),
        ]),
        {
          notes: [
            `Speeds are those of ${count(tuning.layers, "layer")} alone, where the default’s is 1.`,
            ...absent.map((choice) => `${capitalized(choiceName(choice))}: ${sentence(choice.absent ?? "")}`),
          ],
        },
      ),
      section(
        "Exactness",
        ["Choice", "Largest error", "Relative RMSE", "Equal outputs"],
        trials.map((trial) => [
          trial.label,
          figure(trial.max_abs, digits),
          figure(trial.relative_rmse, digits),
          figure(trial.equal_fraction, percent),
        ]),
        { folded: true },
      ),
      section(
        "Times",
        ["Choice", "Phase", "Median", "The default’s", "Samples"],
        trials.flatMap(({ label, phases }) =>
          phases.map((phase) => [
            label,
            words(phase.name),
            samples(phase),
            samples(phase.default),
            figure(phase.samples_ms.length, whole),
          ]),
        ),
        { folded: true },
      ),
    ],
  };
}
