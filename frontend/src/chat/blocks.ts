// Markdown to HTML. Model output is untrusted: its HTML is escaped, its images are never fetched, and only web and mail
// links are kept.

import { tex } from "@mdit/plugin-tex";
import highlighter from "highlight.js/lib/common";
import katex from "katex";
import MarkdownIt from "markdown-it";

/** Highlighting is redone at each update of an unfinished block, so a longer one stays plain. */
const maxHighlighted = 30_000;

const markdown = new MarkdownIt({ html: false, linkify: true, breaks: true });
const { escapeHtml } = markdown.utils;
const { rules } = markdown.renderer;

markdown.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
// Without this, file names such as main.py and setup.sh read as domains.
markdown.linkify.set({ fuzzyLink: false });

markdown.use(tex, {
  delimiters: "all",
  allowInlineWithSpace: false,
  render(source: string, displayMode: boolean) {
    try {
      return katex.renderToString(source.trim(), { displayMode, strict: false, trust: false, maxSize: 20 });
    } catch {
      return `<code>${escapeHtml(source.trim())}</code>`;
    }
  },
});

rules.image = (tokens, index) => escapeHtml(`[${tokens[index]?.content || "image"}]`);
rules.link_open = (tokens, index, options, _env, renderer) => {
  // The webview has no status bar to show where a link leads.
  const link = tokens[index];
  link?.attrSet("title", link.attrGet("href") ?? "");
  return renderer.renderToken(tokens, index, options);
};
rules.table_open = () => '<div class="table" tabindex="0"><table>';
rules.table_close = () => "</table></div>";
rules.fence = rules.code_block = (tokens, index) => {
  const { content: lines = "", info = "" } = tokens[index] ?? {};
  const content = lines.replace(/\n$/, "");
  const [language = ""] = info.trim().split(/\s/);
  const known = content.length <= maxHighlighted && highlighter.getLanguage(language);
  const html = known ? highlighter.highlight(content, { language }).value : escapeHtml(content);
  const bar = `<span>${escapeHtml(language)}</span><button type="button" aria-label="Copy code">Copy</button>`;
  return `<div class="code"><div>${bar}</div><pre tabindex="0"><code>${html}</code></pre></div>`;
};

export interface Block {
  /** Equal for blocks that render alike. */
  source: string;
  html: string;
}

/** Renders each top-level block, reusing those of an earlier text that are unchanged. */
export function renderBlocks(text: string, earlier: Block[] = []): Block[] {
  const env: { references?: object } = {};
  const tokens = markdown.parse(text, env);
  const lines = text.split(/\r\n?|\n/);
  const references = JSON.stringify(env.references ?? "");
  const blocks: Block[] = [];
  for (let first = 0, end = 0, depth = 0; end < tokens.length;) {
    depth += tokens[end++]?.nesting ?? 0;
    if (depth > 0) continue;
    const source = references + lines.slice(...(tokens[first]?.map ?? [])).join("\n");
    const same = earlier[blocks.length];
    blocks.push(
      same?.source === source
        ? same
        : { source, html: markdown.renderer.render(tokens.slice(first, end), markdown.options, env) },
    );
    first = end;
  }
  return blocks;
}
