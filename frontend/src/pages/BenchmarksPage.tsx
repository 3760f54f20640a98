import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Tune, Verify } from "../bench/Checks";
import { tuningLayout, tuningSummary, verificationLayout } from "../bench/outcomes";
import { PastReports } from "../bench/PastReports";
import { Run } from "../bench/Run";
import { Sheet } from "../bench/Sheet";
import { Benchmarks } from "../bridge";
import { Notice } from "../controls/Notice";
import { useResult } from "../controls/useResult";
import { baseName, sentence } from "../format";
import { attempt, go, hostsOf, toast } from "../state/app";
import { measuredIsRemote, measuredModel, result } from "../state/bench";

export function BenchmarksPage() {
  const open = result.value;
  if (!open) return <Front />;
  if ("reports" in open) return <Reports key={open.reports.join()} ids={open.reports} />;
  return "tuning" in open ? (
    <Page name="Tuning" kind="sheet">
      <Sheet layout={tuningLayout(open.tuning)}>
        <p>{tuningSummary(open.tuning)}</p>
      </Sheet>
    </Page>
  ) : (
    <Page name="Verification" kind="sheet">
      <Sheet layout={verificationLayout(open.verification)}>
        <p>{sentence(open.verification.explanation)}</p>
      </Sheet>
    </Page>
  );
}

/** The page takes the focus, and not a control, so that the keys which scroll change nothing. */
function Page({ name, kind, children }: { name: string; kind: "front" | "sheet"; children: ComponentChildren }) {
  const page = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => page.current?.focus(), []);
  return (
    <div class={`page benchmarks ${kind}`} ref={page} role="group" aria-label={name} tabIndex={-1}>
      {children}
    </div>
  );
}

function Front() {
  const suites = useResult(Benchmarks.Suites, []).value;
  return (
    <Page name="Benchmarks" kind="front">
      {!measuredModel.value && (
        <Notice message="There is no model to measure yet.">
          <button onClick={() => go("models")}>Import a model…</button>
        </Notice>
      )}
      {measuredIsRemote.value && (
        <Notice
          message={`A benchmark or a tuning of ${measuredModel.value} would time the network, because it is remote. Make it local first.`}
        >
          <button onClick={() => go("models")}>Show models…</button>
        </Notice>
      )}
      {hostsOf(measuredModel.value) && (
        <Notice message={`This page runs the whole of ${measuredModel.value} on this computer, and not its split.`} />
      )}
      {measuredModel.value && suites && (
        <>
          <Run suites={suites} />
          <Verify />
          <Tune />
        </>
      )}
      {suites && <PastReports />}
    </Page>
  );
}

async function save(saving: Promise<string>): Promise<void> {
  const path = await saving;
  if (path) toast({ text: `Saved ${baseName(path)}` });
}

async function copy(id: string): Promise<void> {
  await Benchmarks.CopyMarkdown(id);
  toast({ text: "Copied the report as Markdown" });
}

function Reports({ ids: [id, other] }: { ids: [string] | [string, string] }) {
  const { value: layout, error } = useResult(() => (other ? Benchmarks.Compare(id, other) : Benchmarks.View(id)), []);
  return (
    <Page name={other ? "Comparison" : "Report"} kind="sheet">
      {error && <Notice failure title="The report cannot be shown" message={error} />}
      {layout && (
        <Sheet layout={layout}>
          {!other && (
            <div class="buttons">
              <button onClick={() => attempt(save(Benchmarks.SaveFolder(id)))}>Save as folder…</button>
              <button onClick={() => attempt(save(Benchmarks.SaveZip(id)))}>Save as zip…</button>
              <button onClick={() => attempt(copy(id))}>Copy Markdown</button>
            </div>
          )}
        </Sheet>
      )}
    </Page>
  );
}
