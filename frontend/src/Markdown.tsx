import MarkdownIt from "markdown-it";
import { useMemo } from "preact/hooks";

// Model output is untrusted: its HTML is escaped, its images are never fetched, and only web and mail links are kept.
const markdown = new MarkdownIt({ html: false, linkify: true, breaks: true });
markdown.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
// Without this, file names such as main.py and setup.sh read as domains.
markdown.linkify.set({ fuzzyLink: false });
markdown.renderer.rules.image = (tokens, index) => markdown.utils.escapeHtml(`[${tokens[index]?.content || "image"}]`);
markdown.renderer.rules.link_open = (tokens, index, options, _env, renderer) => {
  // The webview has no status bar to show where a link leads.
  const link = tokens[index];
  link?.attrSet("title", link.attrGet("href") ?? "");
  return renderer.renderToken(tokens, index, options);
};

export function Markdown({ text }: { text: string }) {
  const html = useMemo(() => markdown.render(text), [text]);
  return <div class="markdown" dangerouslySetInnerHTML={{ __html: html }} />;
}
