// The page's side of app/internal/window. Wails generates the calls and their types; events are declared here.

import * as API from "../wailsjs/go/window/API";
import * as Benchmarks from "../wailsjs/go/window/Benchmarks";
import * as Chats from "../wailsjs/go/window/Chats";
import * as Memory from "../wailsjs/go/window/Memory";
import * as Models from "../wailsjs/go/window/Models";
import * as Shell from "../wailsjs/go/window/Shell";

export { API, Benchmarks, Chats, Memory, Models, Shell };

type Result<Call extends (...args: never[]) => unknown> = Awaited<ReturnType<Call>>;

export type State = Result<typeof Shell.State>;
export type Model = State["models"][number];
export type Import = State["imports"][number];
export type ImportRequest = Import["request"];
export type Progress = NonNullable<Import["progress"]>;
export type Thread = Result<typeof Chats.Thread>;
export type Conversation = Thread["conversation"];
export type Turn = Thread["turns"][number];
export type Figures = NonNullable<Turn["figures"]>;
export type Listed = Result<typeof Chats.List>[number];
export type Attachment = Result<typeof Chats.Attach>;
export type Gauge = Result<typeof Memory.Gauge>;
export type Report = Result<typeof Memory.Report>;
export type Sample = Report["samples"][number];
export type Layer = Report["layers"][number];
export type Preset = Report["presets"][number];
export type Tiers = NonNullable<Report["tiers"]>;
export type LayerRange = NonNullable<NonNullable<State["loaded"]>["split"]>[number];
export type Fit = Result<typeof Models.Fit>;
export type Preview = Result<typeof Models.Preview>;
export type Folder = Result<typeof Models.Folders>[number];
export type Candidate = Result<typeof Models.Offers>["found"][number];
export type Measurement = NonNullable<State["measuring"]>;
export type Measured = NonNullable<State["measured"]>;
export type Verification = NonNullable<Measured["verification"]>;
export type Tuning = NonNullable<Measured["tuning"]>;
export type Suite = Result<typeof Benchmarks.Suites>[number];
export type PastReport = Result<typeof Benchmarks.Reports>[number];
export type Layout = Result<typeof Benchmarks.View>;
export type Section = Layout["sections"][number];
export type Table = Section["tables"][number];
export type Cell = Table["rows"][number][number];

/** The twin of Update in stream.go. */
export interface Update {
  id: string;
  seq: number;
  text?: string;
  reasoning?: string;
  progress?: Progress;
  done?: boolean;
  turn?: Turn;
  error?: string;
}

export interface Dropped {
  path: string;
  model: boolean;
}

interface Events {
  state: State;
  reply: Update;
  open: "chat" | "new-chat" | "import" | "memory" | "settings";
  drop: Dropped[];
}

/** The part that we use of the runtime that Wails injects into the page. */
declare const runtime: { EventsOn(name: string, listener: (data: string) => void): void };

export function on<Name extends keyof Events>(name: Name, listener: (value: Events[Name]) => void): void {
  runtime.EventsOn(name, (data) => listener(JSON.parse(decodeURIComponent(data)) as Events[Name]));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
