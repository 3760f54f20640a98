import { effect, signal } from "@preact/signals";
import { app } from "./app";

/** The theme that the style sheets are in. A canvas is drawn again when it changes. */
export const theme = signal("");

/** A colour of base.css, as it is in that theme. */
export function colourOf(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

export function followAppearance(): void {
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const { appearance } = app.value.settings;
    const chosen = appearance === "system" ? (systemDark.matches ? "dark" : "light") : appearance;
    theme.value = document.documentElement.dataset.theme = chosen;
  };
  effect(apply);
  systemDark.addEventListener("change", apply);
}
