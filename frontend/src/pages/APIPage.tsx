import { useLayoutEffect, useRef } from "preact/hooks";
import { Access } from "../api/Access";
import { clientWork } from "../api/activity";
import { Examples } from "../api/Examples";
import { reveal } from "../api/reveal";
import { API } from "../bridge";
import { CopyButton } from "../controls/Button";
import { Notice } from "../controls/Notice";
import { sentence } from "../format";
import { app, attempt, selectedModel } from "../state/app";

export function APIPage() {
  const { api, settings } = app.value;
  const first = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => first.current?.focus(), []);

  function stop() {
    first.current?.focus();
    attempt(API.Stop());
  }

  return (
    <div class="page">
      <section aria-label="Server">
        <ul class="rows">
          <li>
            <label for="serve">
              Serve the API
              <small>Editors, agents and scripts can then use your models. Your chats go first.</small>
            </label>
            <input
              id="serve"
              ref={first}
              type="checkbox"
              role="switch"
              checked={settings.api.on}
              onChange={(event) => attempt(API.SetOn(event.currentTarget.checked))}
            />
          </li>
          {api.url && (
            <>
              <li>
                <div>
                  <span class="serving" role="status">
                    <i class="dot" data-status={api.activity ? "loading" : "loaded"} />
                    {clientWork.value || "Listening"}
                  </span>
                </div>
                {api.activity && (
                  <button aria-label="Stop the clients’ requests" onClick={stop}>
                    Stop
                  </button>
                )}
              </li>
              <BaseURL client="OpenAI" url={`${api.url}/v1`} />
              <BaseURL client="Anthropic" url={api.url} />
            </>
          )}
        </ul>
        {api.problem && (
          <div class="unserved" ref={reveal}>
            <Notice
              failure
              title="The local API could not start"
              message={`${sentence(api.problem)} Sluice keeps trying.`}
            />
          </div>
        )}
      </section>
      {api.url && <Examples />}
      <section aria-labelledby="names">
        <h2 id="names">Model names</h2>
        <ul class="rows">
          <li>
            <label for="fallback">
              Answer to any name
              <small>
                Some agents ask only for their maker’s models. The chat’s model
                {selectedModel.value && `, now ${selectedModel.value},`} then answers in their place.
              </small>
            </label>
            <input
              id="fallback"
              type="checkbox"
              role="switch"
              checked={settings.api.fallback}
              onChange={(event) => attempt(API.SetFallback(event.currentTarget.checked))}
            />
          </li>
        </ul>
      </section>
      <Access />
    </div>
  );
}

function BaseURL({ client, url }: { client: string; url: string }) {
  return (
    <li>
      <div>
        <small>Base URL for {client} clients</small>
        <code class="address">{url}</code>
      </div>
      <CopyButton label={`Copy the base URL for ${client} clients`} text={url} />
    </li>
  );
}
