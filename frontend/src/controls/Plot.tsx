import { useLayoutEffect, useRef, useState } from "preact/hooks";
import "../language";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { colourOf, theme } from "../state/theme";
import { useWidth } from "./useWidth";

export interface Line {
  label: string;
  /** The name of a colour in base.css. */
  colour: string;
  look?: "filled" | "dashed";
  /** One for each x. What was not measured is null, and leaves a gap. */
  values: (number | null)[];
}

export interface Axis {
  /** The range, and the values that are marked. */
  ticks: number[];
  format: (value: number) => string;
}

interface Props {
  title: string;
  height: number;
  xs: number[];
  /** Their labels, colours and looks, and the axes' formats, are read once. */
  lines: Line[];
  x: Axis;
  y: Axis;
  /** What to say if nothing was measured. */
  absent?: string;
}

/** A line chart. Its legend gives the values under the pointer, or else the last ones. */
export function Plot(props: Props) {
  const { title, height, xs, lines, y, absent = "Unavailable" } = props;
  const box = useRef<HTMLDivElement>(null);
  const chart = useRef<uPlot>();
  const latest = useRef(props);
  latest.current = props;
  const width = useWidth(box);
  const [pointed, point] = useState<number>();
  const data = (): uPlot.AlignedData => [xs, ...lines.map((line) => line.values)];

  useLayoutEffect(() => {
    if (!box.current || width === 0) return;
    const plot = new uPlot({ ...options(() => latest.current, point), width, height }, data(), box.current);
    chart.current = plot;
    return () => plot.destroy();
  }, [width, height, theme.value]);

  useLayoutEffect(() => chart.current?.setData(data()), [xs]);

  const at = pointed ?? xs.length - 1;
  const ranges = lines.flatMap(({ label, values }) => {
    const measured = values.filter((value) => value !== null);
    if (measured.length === 0) return [];
    const [least, most] = [y.format(Math.min(...measured)), y.format(Math.max(...measured))];
    return least === most ? `${label} ${most}` : `${label} between ${least} and ${most}`;
  });
  return (
    <figure class="plot" aria-label={title}>
      <figcaption>
        <strong>{title}</strong>
        {lines.map(({ label, colour, look, values }) => (
          <span key={label}>
            {lines.length > 1 && (
              <>
                <i class={look} style={{ color: `var(--${colour})` }} />
                {label}{" "}
              </>
            )}
            <b>{values[at] == null ? "–" : y.format(values[at])}</b>
          </span>
        ))}
      </figcaption>
      <div role="img" aria-label={ranges.join(", ") || absent} style={{ height }}>
        <div ref={box} />
        {ranges.length === 0 && <p class="hint">{absent}</p>}
      </div>
    </figure>
  );
}

function options(now: () => Props, point: (index?: number) => void): Omit<uPlot.Options, "width" | "height"> {
  const scale = (name: "x" | "y"): uPlot.Scale => ({
    time: false,
    range: () => [now()[name].ticks[0] ?? 0, now()[name].ticks.at(-1) ?? 1],
  });
  const axis = (name: "x" | "y", size: number): uPlot.Axis => ({
    size,
    gap: 6,
    font: `10px ${getComputedStyle(document.body).fontFamily}`,
    stroke: colourOf("quiet"),
    ticks: { show: false },
    grid: { show: name === "y", stroke: colourOf("line"), width: 1 },
    splits: () => now()[name].ticks,
    values: (_, ticks) => ticks.map(now()[name].format),
  });
  const series = ({ colour, look }: Line): uPlot.Series => ({
    stroke: colourOf(colour),
    fill: look === "filled" ? `${colourOf(colour)}30` : undefined,
    dash: look === "dashed" ? [4 * devicePixelRatio, 3 * devicePixelRatio] : undefined,
    width: 1.5,
    points: { show: false, size: 4, fill: colourOf(colour), filter: lonePoints },
  });
  return {
    padding: [7, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: { x: scale("x"), y: scale("y") },
    axes: [axis("x", 19), axis("y", 52)],
    series: [{}, ...now().lines.map(series)],
    hooks: { setCursor: [(plot) => point(plot.cursor.idx ?? undefined)] },
  };
}

/** A value between two gaps makes no line, so it gets a dot. */
function lonePoints(plot: uPlot, series: number): number[] {
  const values = Array.from(plot.data[series] ?? []);
  return values.flatMap((value, at) => (value != null && values[at - 1] == null && values[at + 1] == null ? at : []));
}
