import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Layer } from "../bridge";
import { useWidth } from "../controls/useWidth";
import { count, percent } from "../format";
import { colourOf, theme } from "../state/theme";

/** In pixels: what the rows share, and the least and the most for each. */
const heights = { map: 192, least: 3, most: 12 };

const held = (layer: Layer) => layer.resident.replaceAll("0", "").length;

/** A row for each layer, from the top, and a column for each expert. */
export function ExpertMap({ layers, remote }: { layers: Layer[]; remote: boolean }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const width = useWidth(canvas);
  const [pointed, point] = useState(-1);
  const rowHeight = Math.max(heights.least, Math.min(heights.most, Math.floor(heights.map / layers.length)));
  const cells = layers.map((layer) => layer.resident).join();

  useLayoutEffect(() => {
    if (canvas.current) draw(canvas.current, layers, width, rowHeight);
  }, [cells, width, theme.value]);

  const layer = layers[pointed];
  const share = (some: Layer[]) => {
    const resident = some.reduce((sum, one) => sum + held(one), 0);
    const all = some.reduce((sum, one) => sum + one.experts, 0);
    return `${resident.toLocaleString("en")} of ${count(all, "expert")} (${percent(resident / all)})`;
  };
  const [fewest, most] = [Math.min(...layers.map(held)), Math.max(...layers.map(held))];
  return (
    <figure class="card expert-map">
      <figcaption>{layer ? `Layer ${pointed + 1}: ${share([layer])}` : share(layers)}</figcaption>
      <canvas
        ref={canvas}
        role="img"
        aria-label={`${count(layers.length, "layer")}, each with ${fewest === most ? most : `${fewest} to ${most}`} in memory`}
        style={{ height: rowHeight * layers.length }}
        onPointerMove={(event) => point(Math.floor(event.offsetY / rowHeight))}
        onPointerLeave={() => point(-1)}
      />
      <small>
        A row for each layer. <i data-part="experts" /> In memory <i data-part="free" />{" "}
        {remote ? "On disk or a server" : "On disk"}
      </small>
    </figure>
  );
}

/** Cells have gaps where there is room. Those narrower than a pixel blend, so that none drops out. */
function draw(canvas: HTMLCanvasElement, layers: Layer[], width: number, rowHeight: number): void {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(rowHeight * layers.length * devicePixelRatio);
  const context = canvas.getContext("2d");
  if (!context) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  const cell = width / Math.max(...layers.map((layer) => layer.experts));
  const apart = cell >= 5;
  const edge = (column: number) => (apart ? Math.round(column * cell) : column * cell);
  for (const [colour, runs] of [
    ["strong-fill", apart ? /0/g : /0+/g],
    ["plot", apart ? /1/g : /1+/g],
  ] as const) {
    context.fillStyle = colourOf(colour);
    layers.forEach(({ resident }, row) => {
      for (const { index, 0: run } of resident.matchAll(runs)) {
        context.fillRect(
          edge(index),
          row * rowHeight,
          edge(index + run.length) - edge(index) - Number(apart),
          rowHeight - 1,
        );
      }
    });
  }
}
