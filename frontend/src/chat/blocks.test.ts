import { expect, test } from "vitest";
import { type Block, renderBlocks } from "./blocks";

const html = (blocks: Block[]) => blocks.map((block) => block.html);

test("a streamed text renders at every step as it would at once", () => {
  const text = [
    "Title\n===",
    "See [the gate][1], at $v^2$.\r\nA second line.",
    "- one\n\n- two\n  ```go\n  x := 1\n  ```",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "$$\nx = 1\n$$",
    "\\[ y = 2 \\]",
    "[1]: https://example.com/gate",
  ].join("\n\n");
  let blocks: Block[] = [];
  for (let end = 0; end <= text.length; end++) {
    blocks = renderBlocks(text.slice(0, end), blocks);
    expect(html(blocks)).toEqual(html(renderBlocks(text.slice(0, end))));
  }
  expect(blocks).toHaveLength(6);
  expect(blocks[1]?.html).toContain('href="https://example.com/gate"');
});

test("finished blocks are not rendered again", () => {
  const earlier = renderBlocks("First.\n\nSec");
  expect(renderBlocks("First.\n\nSecond.", earlier)[0]).toBe(earlier[0]);
});
