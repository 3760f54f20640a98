import "katex/dist/katex.min.css";
import { useMemo, useRef } from "preact/hooks";
import { Shell } from "../bridge";
import { copiedMillis } from "../controls/Button";
import { attempt } from "../state/app";
import { type Block, renderBlocks } from "./blocks";

async function copyCode({ target }: MouseEvent): Promise<void> {
  if (!(target instanceof HTMLButtonElement)) return;
  await Shell.Copy(target.closest(".code")?.querySelector("code")?.textContent ?? "");
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), copiedMillis);
}

/** While text streams in, finished blocks keep their elements, and so any selection in them. */
export function Markdown({ text }: { text: string }) {
  const blocks = useRef<Block[]>([]);
  blocks.current = useMemo(() => renderBlocks(text, blocks.current), [text]);
  return (
    <div class="markdown" onClick={(event) => attempt(copyCode(event))}>
      {blocks.current.map((block, at) => (
        <div key={at} dir="auto" dangerouslySetInnerHTML={{ __html: block.html }} />
      ))}
    </div>
  );
}
