import { Boxes, ChartColumn, Ellipsis, Gauge, Plug, Search, Settings } from "lucide-preact";
import { Fragment } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Listed } from "../bridge";
import { Menu } from "../controls/Menu";
import { Notice } from "../controls/Notice";
import { period } from "../format";
import { isComposing, isSubmit, moveFocus } from "../keys";
import { app, attempt, drawerOpen, go, view } from "../state/app";
import { showBenchmarks } from "../state/bench";
import { openChat } from "../state/chat";
import { openID } from "../state/draft";
import { listing, listMore, query, search } from "../state/history";
import { chatActions } from "./chatActions";

const open = (item: Listed) => attempt(openChat(item.id, item.message_id));

export function Sidebar() {
  const sidebar = useRef<HTMLElement>(null);
  const input = useRef<HTMLInputElement>(null);
  const { items = [], more, error, query: listedFor } = listing.value ?? {};
  const rows = () => [...(sidebar.current?.querySelectorAll<HTMLElement>(".chat-row > :first-child") ?? [])];
  const heading = (item?: Listed) => item && (listedFor ? "Results" : item.pinned ? "Pinned" : period(item.updated));
  // The list is one stop for Tab, and the arrow keys move within it.
  const tabStop = items.find((item) => item.id === openID.value) ?? items[0];

  useLayoutEffect(() => {
    if (drawerOpen.value) input.current?.focus();
  }, []);

  function onSearchKey(event: KeyboardEvent) {
    if (isComposing(event)) return;
    if (event.key === "ArrowDown") moveFocus(event, rows());
    if (isSubmit(event) && items[0]) open(items[0]);
    if (event.key === "Escape" && query.value) {
      event.preventDefault();
      search("");
    }
  }

  return (
    <nav class="sidebar" aria-label="Chats" ref={sidebar}>
      <div class="search">
        <Search aria-hidden />
        <input
          ref={input}
          type="search"
          aria-label="Search chats"
          placeholder="Search"
          value={query.value}
          onInput={(event) => search(event.currentTarget.value)}
          onKeyDown={onSearchKey}
        />
      </div>
      <div class="chats" onKeyDown={(event) => moveFocus(event, rows())}>
        {items.map((item, at) => (
          <Fragment key={item.id}>
            {heading(item) !== heading(items[at - 1]) && <h2>{heading(item)}</h2>}
            <Row item={item} tabIndex={item === tabStop ? 0 : -1} />
          </Fragment>
        ))}
        {more && (
          <button class="link" onClick={listMore}>
            Show more
          </button>
        )}
        {error && <Notice failure message={error} />}
        {listing.value && items.length === 0 && !error && (
          <p class="hint">{listedFor ? "No chat matches." : "Your chats will be kept here."}</p>
        )}
      </div>
      <footer>
        <button aria-current={view.value === "models"} onClick={() => go("models")}>
          <Boxes aria-hidden /> Models
        </button>
        <button aria-current={view.value === "memory"} onClick={() => go("memory")}>
          <Gauge aria-hidden /> Memory
        </button>
        <button aria-current={view.value === "benchmarks"} onClick={showBenchmarks}>
          <ChartColumn aria-hidden /> Benchmarks
        </button>
        <button aria-current={view.value === "api"} onClick={() => go("api")}>
          <Plug aria-hidden /> Local API
        </button>
        <button aria-current={view.value === "settings"} onClick={() => go("settings")}>
          <Settings aria-hidden /> Settings
        </button>
      </footer>
    </nav>
  );
}

function Row({ item, tabIndex }: { item: Listed; tabIndex: number }) {
  const replying = app.value.replies.some((reply) => reply.conversation === item.id);
  return (
    <div class="chat-row">
      <button
        aria-current={item.id === openID.value && view.value === "chat"}
        tabIndex={tabIndex}
        onClick={() => open(item)}
      >
        <span dir="auto">
          {replying && <i class="dot" data-status="loading" role="img" aria-label="Replying" />}
          {item.title}
        </span>
        {item.snippet && <small dir="auto">{item.snippet}</small>}
      </button>
      <Menu class="icon" aria-label={`Actions for ${item.title}`} tabIndex={tabIndex} items={chatActions(item)}>
        <Ellipsis aria-hidden />
      </Menu>
    </div>
  );
}
