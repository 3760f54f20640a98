// Who may call the API. The fields are applied together, as an address may need a key and each change is a restart.

import { signal } from "@preact/signals";
import { KeyRound, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { API, messageOf } from "../bridge";
import { CopyButton, IconButton } from "../controls/Button";
import { Notice } from "../controls/Notice";
import { app, attempt, toast } from "../state/app";
import { reveal } from "./reveal";

type Edits = Partial<Record<"listen" | "key" | "origins" | "hosts", string>>;

/** What has been typed and not applied. It outlasts a refusal, and a visit to another page. */
const edits = signal<Edits>({});

function edit(change: Edits): void {
  edits.value = { ...edits.value, ...change };
}

const items = (list: string) => list.split(/[\s,]+/).filter(Boolean);

export function Access() {
  const { api, settings } = app.value;
  const [refusal, setRefusal] = useState("");
  const form = useRef<HTMLFormElement>(null);
  const saved = {
    listen: settings.api.listen,
    origins: settings.api.origins.join(", "),
    hosts: settings.api.hosts.join(", "),
  };
  const { listen, key, origins, hosts } = { ...saved, ...edits.value };
  const changed = key !== undefined || listen !== saved.listen || origins !== saved.origins || hosts !== saved.hosts;

  function settle() {
    // The buttons are about to go, and would take the focus with them.
    if (!(document.activeElement instanceof HTMLInputElement)) form.current?.querySelector("input")?.focus();
    edits.value = {};
    setRefusal("");
  }

  async function apply(event: Event) {
    event.preventDefault();
    try {
      await API.SetAccess({ listen: listen.trim(), key: key?.trim(), origins: items(origins), hosts: items(hosts) });
      settle();
      toast({ text: "Applied" });
    } catch (error) {
      setRefusal(messageOf(error));
    }
  }

  return (
    <section aria-labelledby="access">
      <h2 id="access">Access</h2>
      <form class="access" ref={form} onSubmit={(event) => void apply(event)}>
        <ul class="rows">
          <Row
            field="listen"
            label="Address"
            detail="One that other computers can reach needs a key"
            value={listen}
            placeholder={api.default_listen}
          />
          <KeyRow typed={key} />
          <Row
            field="origins"
            label="Allowed origins"
            detail="Web pages that may connect, as http://localhost:3000"
            value={origins}
          />
          <Row
            field="hosts"
            label="Allowed hosts"
            detail="Other names by which clients reach this computer"
            value={hosts}
          />
          {changed && (
            <li class="pending" ref={reveal}>
              <small>{api.url ? "Applying restarts the server, and ends its requests." : "Not applied yet."}</small>
              <button type="button" onClick={settle}>
                Revert
              </button>
              <button class="primary">Apply</button>
            </li>
          )}
        </ul>
        {changed && refusal && (
          <div key={refusal} ref={reveal}>
            <Notice failure title="Nothing was changed" message={refusal} />
          </div>
        )}
      </form>
    </section>
  );
}

/** The page is never given the saved key, so its field is empty, and only looks full. */
function KeyRow({ typed }: { typed?: string }) {
  const saved = typed === undefined && app.value.api.has_key;
  const detail = saved
    ? "Clients must send it"
    : typed
      ? "Copy it for your clients, and apply it"
      : "Without one, any program on this computer may connect";

  function remove() {
    edit({ key: app.value.api.has_key ? "" : undefined });
    document.getElementById("api-key")?.focus();
  }

  return (
    <Row field="key" label="API key" detail={detail} value={typed ?? ""} placeholder={saved ? "•".repeat(16) : "None"}>
      <IconButton
        icon={KeyRound}
        label="Make a new key"
        onClick={() => attempt(API.NewKey().then((key) => edit({ key })))}
      />
      {(saved || typed) && (
        <>
          <CopyButton label="Copy the key" text={typed ?? API.CopyKey} />
          <IconButton icon={X} label="Remove the key" onClick={remove} />
        </>
      )}
    </Row>
  );
}

interface RowProps {
  field: keyof Edits;
  label: string;
  detail: string;
  value: string;
  placeholder?: string;
  /** Buttons. */
  children?: ComponentChildren;
}

function Row({ field, label, detail, value, placeholder = "None", children }: RowProps) {
  const id = `api-${field}`;
  return (
    <li class="text-row">
      <div>
        <label for={id}>{label}</label>
        <small id={`${id}-detail`}>{detail}</small>
      </div>
      <div>
        <input
          id={id}
          type={field === "key" ? "password" : "text"}
          aria-describedby={`${id}-detail`}
          autocomplete="off"
          autocorrect="off"
          autocapitalize="off"
          spellcheck={false}
          placeholder={placeholder}
          value={value}
          onInput={(event) => edit({ [field]: event.currentTarget.value })}
        />
        {children}
      </div>
    </li>
  );
}
