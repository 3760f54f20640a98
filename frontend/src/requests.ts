import type { Bridge, Update } from "./bridge";

interface Open {
  listener: (update: Update) => void;
  nextSeq: number;
  early: Map<number, Update>;
}

/** Requests starts and stops work in Go, and hands each listener its own updates, once each and in sequence. */
export class Requests {
  private readonly open = new Map<string, Open>();
  /** Ids differ across reloads of the page, which Go outlives. */
  private readonly prefix = Date.now().toString(36);
  private count = 0;
  /** Wails runs each call on its own goroutine. Chaining them keeps a stop from overtaking its request. */
  private calls = Promise.resolve();

  constructor(private readonly bridge: Bridge) {
    bridge.onUpdate((update) => this.receive(update));
  }

  /** Makes a call with a new id, and returns the id. The listener's last update has `done` set. */
  start(call: (id: string) => Promise<void>, listener: (update: Update) => void): string {
    const id = `${this.prefix}-${++this.count}`;
    this.open.set(id, { listener, nextSeq: 0, early: new Map() });
    this.enqueue(id, call);
    return id;
  }

  /** Asks Go to stop. Updates go on until the last one. */
  stop(id: string): void {
    this.enqueue(id, this.bridge.stop);
  }

  /** Stops a request and drops the updates that are still to come. */
  abandon(id: string): void {
    this.open.delete(id);
    this.stop(id);
  }

  private enqueue(id: string, call: (id: string) => Promise<void>): void {
    this.calls = this.calls
      .then(() => call(id))
      .catch((error: unknown) => {
        this.receive({ id, seq: this.open.get(id)?.nextSeq ?? 0, done: true, error: messageOf(error) });
      });
  }

  private receive(update: Update): void {
    const request = this.open.get(update.id);
    if (!request) return;
    request.early.set(update.seq, update);
    for (let next; (next = request.early.get(request.nextSeq)); ) {
      request.early.delete(request.nextSeq++);
      if (next.done) this.open.delete(update.id);
      request.listener(next);
    }
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
