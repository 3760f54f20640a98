import { measuredSize, size } from "../format";
import { GaugeBar } from "../memory/Gauge";
import { guardHeadline, isGivingWay } from "../memory/guard";
import { app, go, view } from "../state/app";
import { focusComposer } from "../state/chat";
import { gauge } from "../state/memory";

/** The gauge that is always in view. It opens the Memory page, and leaves it again. */
export function StatusBar() {
  const g = gauge.value;
  const { state } = app.value.guard;
  const model = g ? g.dense + g.experts + g.kv + g.states + g.working : 0;
  const facts = g
    ? [model > 0 ? `Model ${size(model)}` : "No model loaded", `Free ${size(g.free)}`, `Swap ${measuredSize(g.swap)}`]
    : ["Memory unavailable"];
  const warning = isGivingWay(state) ? guardHeadline(state) : g?.short ? "Short" : "";
  const open = view.value === "memory";
  return (
    <footer class="status-bar">
      <button
        aria-label={`Memory: ${[warning || [], facts].flat().join(", ")}`}
        aria-current={open}
        onClick={() => (open ? focusComposer() : go("memory"))}
      >
        {g && <GaugeBar reading={g} />}
        <span>
          {warning && <strong class="warning">{warning} · </strong>}
          {facts.join(" · ")}
        </span>
      </button>
    </footer>
  );
}
