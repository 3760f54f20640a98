import { Check, Copy, type LucideIcon } from "lucide-preact";
import type { ButtonHTMLAttributes } from "preact";
import { useState } from "preact/hooks";
import { Shell } from "../bridge";
import { keyLabel } from "../keys";
import { attempt } from "../state/app";

interface Props extends Omit<ButtonHTMLAttributes, "icon"> {
  icon: LucideIcon;
  label: string;
  /** The key of its shortcut. */
  shortcut?: string;
}

export function IconButton({ icon: Icon, label, shortcut, ...rest }: Props) {
  const title = shortcut ? `${label} (${keyLabel(`command+${shortcut}`)})` : label;
  return (
    <button type="button" class="icon" aria-label={label} title={title} {...rest}>
      <Icon aria-hidden />
    </button>
  );
}

export const copiedMillis = 1500;

/** It copies a text, or has Go copy one that the page does not hold. */
export function CopyButton({ text, label }: { text: string | (() => Promise<void>); label: string }) {
  const [copied, setCopied] = useState(false);
  async function copy() {
    await (typeof text === "string" ? Shell.Copy(text) : text());
    setCopied(true);
    setTimeout(() => setCopied(false), copiedMillis);
  }
  return <IconButton icon={copied ? Check : Copy} label={copied ? "Copied" : label} onClick={() => attempt(copy())} />;
}
