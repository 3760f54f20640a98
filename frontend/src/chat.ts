// The window's state and everything a user can do to it. Components only draw it.
//
// At most one reply runs, and it belongs to the last turn. A message sent while a model loads waits behind the load.
// Typed text is always in the draft or in a turn, and only a new chat clears the turns.

import type { Bridge, Loaded, Message, Model, Progress, Result, Update } from "./bridge";
import { messageOf, Requests } from "./requests";

export interface Turn {
  prompt: string;
  reply: string;
  status: "running" | "finished" | "stopped" | "failed";
  result?: Result;
  error?: string;
}

export interface State {
  /** Undefined until the library has been read. */
  models?: Model[];
  selected: string;
  loaded?: Loaded;
  progress?: Progress;
  turns: Turn[];
  draft: string;
  /** The ids of the load and of the reply in flight. */
  loading?: string;
  replying?: string;
  libraryError?: string;
  loadError?: string;
}

export class Chat {
  state: State = { selected: "", turns: [], draft: "" };
  onChange?: (state: State) => void;
  private readonly requests: Requests;

  constructor(private readonly bridge: Bridge) {
    this.requests = new Requests(bridge);
  }

  /** Reads the library. A model named on the command line loads at once; any other waits to be chosen or used. */
  async refresh(): Promise<void> {
    try {
      const { models, preselected } = await this.bridge.library();
      const first = !this.state.models;
      const usable = models.filter((model) => !model.problem).map((model) => model.name);
      const { selected, loaded, loading, replying, loadError } = this.state;
      const keep = loaded ?? loading ?? replying ?? loadError ?? usable.includes(selected);
      this.set({ models, libraryError: undefined, selected: keep ? selected : (usable[0] ?? "") });
      if (first && preselected && models.length > 0) this.choose(preselected);
    } catch (error) {
      this.set({ libraryError: messageOf(error) });
    }
  }

  choose(model: string): void {
    if (this.state.replying) return;
    if (this.state.loading) this.requests.abandon(this.state.loading);
    const loading = this.requests.start(
      (id) => this.bridge.load(id, model),
      (update) => {
        this.follow(update);
        // A waiting reply tries the load again, and reports a failure itself.
        if (update.done) this.set({ loading: undefined, loadError: this.state.replying ? undefined : update.error });
      },
    );
    this.set({ selected: model, loading, loaded: undefined, progress: undefined, loadError: undefined });
  }

  type(draft: string): void {
    this.set({ draft });
  }

  send(): void {
    if (canSend(this.state)) this.ask(this.state.turns, this.state.draft, "");
  }

  /** Asks the last turn's question again, in its place. */
  retry(): void {
    const { turns, draft, replying, selected } = this.state;
    const last = turns.at(-1);
    if (last && selected && !replying) this.ask(turns.slice(0, -1), last.prompt, draft);
  }

  /** Moves the last turn's question back into the draft, ahead of anything typed since. */
  takeBack(): void {
    const { turns, draft, replying } = this.state;
    const last = turns.at(-1);
    if (last && !replying) this.set({ turns: turns.slice(0, -1), draft: last.prompt + (draft && `\n\n${draft}`) });
  }

  stop(): void {
    // The reply goes first, or it would start as soon as the load ahead of it ended.
    for (const id of [this.state.replying, this.state.loading]) if (id) this.requests.stop(id);
  }

  newChat(): void {
    if (this.state.replying) this.requests.abandon(this.state.replying);
    this.set({ turns: [], replying: undefined, progress: this.state.loading ? this.state.progress : undefined });
  }

  private ask(earlier: Turn[], prompt: string, draft: string): void {
    const model = this.state.selected;
    const messages = [...earlier.flatMap(exchange), { role: "user", content: prompt }];
    let turn: Turn = { prompt, reply: "", status: "running" };
    const replying = this.requests.start(
      (id) => this.bridge.send(id, model, messages),
      (update) => {
        turn = advance(turn, update);
        this.follow(update);
        this.set({ turns: [...earlier, turn], replying: update.done ? undefined : update.id });
      },
    );
    this.set({ turns: [...earlier, turn], draft, replying, loadError: undefined });
  }

  /** Takes from an update what it says of the model. The last one says whether it is still loaded. */
  private follow(update: Update): void {
    const { loaded, progress } = this.state;
    this.set({
      loaded: update.done ? update.loaded : (update.loaded ?? loaded),
      progress: update.done || update.text ? undefined : (update.progress ?? (update.loaded ? undefined : progress)),
    });
  }

  private set(change: Partial<State>): void {
    this.state = { ...this.state, ...change };
    this.onChange?.(this.state);
  }
}

export function canSend(state: State): boolean {
  return state.selected !== "" && state.draft.trim() !== "" && !state.replying;
}

function advance(turn: Turn, update: Update): Turn {
  const reply = turn.reply + (update.text ?? "");
  if (!update.done) return { ...turn, reply };
  if (update.error) return { ...turn, reply, status: "failed", error: update.error };
  const stopped = !update.result || update.result.finish_reason === "cancelled";
  return { ...turn, reply, status: stopped ? "stopped" : "finished", result: update.result };
}

/** What the model is told of a past turn. Templates demand alternating roles, so an unanswered one is left out. */
function exchange(turn: Turn): Message[] {
  if (turn.reply === "") return [];
  return [
    { role: "user", content: turn.prompt },
    { role: "assistant", content: turn.reply },
  ];
}
