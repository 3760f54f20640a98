import { ChevronLeft, ChevronRight } from "lucide-preact";
import type { Turn } from "../bridge";
import { IconButton } from "../controls/Button";
import { busy, chooseBranch } from "../state/chat";

/** Moves among a message's alternatives. Its buttons are never disabled, which would drop the focus at either end. */
export function Branches({ turn: { id, siblings = [], role } }: { turn: Turn }) {
  if (siblings.length < 2) return null;
  const at = siblings.indexOf(id);
  const step = (to: string | undefined) => ({
    "aria-disabled": !to || busy.value,
    onClick: () => to && !busy.value && chooseBranch(to),
  });
  const what = role === "user" ? "version of this message" : "version of this reply";
  return (
    <span class="branches">
      <IconButton icon={ChevronLeft} label={`Previous ${what}`} {...step(siblings[at - 1])} />
      {at + 1}/{siblings.length}
      <IconButton icon={ChevronRight} label={`Next ${what}`} {...step(siblings[at + 1])} />
    </span>
  );
}
