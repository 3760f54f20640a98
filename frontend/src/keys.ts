export const onMac = navigator.userAgent.includes("Mac");

/** Whether a key belongs to an input method. WebKit ends the composition before its last key, which only 229 marks. */
export function isComposing(event: KeyboardEvent): boolean {
  // eslint-disable-next-line @typescript-eslint/no-deprecated
  return event.isComposing || event.keyCode === 229;
}

export function isSubmit(event: KeyboardEvent): boolean {
  return event.key === "Enter" && !event.shiftKey && !isComposing(event);
}

const macSymbols: Record<string, string> = { ctrl: "⌃", alt: "⌥", shift: "⇧", cmd: "⌘", command: "⌘" };
const linuxNames: Record<string, string> = { cmd: "Super", command: "Ctrl" };

/** Spells keys such as "alt+space" as the platform does. "command" is the modifier of the window's own shortcuts. */
export function keyLabel(keys: string): string {
  const names = onMac ? macSymbols : linuxNames;
  const parts = keys.split("+").map((key) => names[key] ?? key.charAt(0).toUpperCase() + key.slice(1));
  return parts.join(onMac ? "" : "+");
}

/** Moves the focus among items for the arrow keys, Home and End. */
export function moveFocus(event: KeyboardEvent, items: HTMLElement[]): void {
  const at = items.findIndex((item) => item === document.activeElement);
  const to = { ArrowDown: (at + 1) % items.length, ArrowUp: Math.max(at, 0) - 1, Home: 0, End: -1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  items.at(to)?.focus();
}
