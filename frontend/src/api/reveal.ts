/** A ref for what may appear beyond the edge of the panel. */
export function reveal(element: HTMLElement | null): void {
  element?.scrollIntoView({ block: "nearest" });
}
