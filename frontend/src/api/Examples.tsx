import highlighter from "highlight.js/lib/common";
import { useState } from "preact/hooks";
import { CopyButton } from "../controls/Button";
import { app, go, selectedModel } from "../state/app";
import { keyVariable, snippets } from "./snippets";

export function Examples() {
  const { url, has_key } = app.value.api;
  const [chosen, setChosen] = useState(0);
  const all = snippets({ url, model: selectedModel.value, keyed: has_key });
  const shown = selectedModel.value ? all[chosen] : undefined;
  return (
    <section aria-labelledby="examples">
      <h2 id="examples">Examples</h2>
      {shown ? (
        <div class="code example">
          <div class="segments" role="radiogroup" aria-label="Example">
            {all.map(({ name }, at) => (
              <label key={name}>
                <input type="radio" name="example" checked={at === chosen} onChange={() => setChosen(at)} />
                {name}
              </label>
            ))}
          </div>
          <div>
            {shown.caption}
            <CopyButton key={shown.name} label="Copy the example" text={shown.code} />
          </div>
          <pre tabIndex={0}>
            <code
              dangerouslySetInnerHTML={{
                __html: highlighter.highlight(shown.code, { language: shown.language }).value,
              }}
            />
          </pre>
        </div>
      ) : (
        <div class="card">
          <p class="hint">
            There is no model to answer yet.{" "}
            <button class="link" onClick={() => go("models")}>
              Import one
            </button>
          </p>
        </div>
      )}
      {shown && has_key && <p class="hint">First set {keyVariable} to the API key, which you can copy below.</p>}
    </section>
  );
}
