import { Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { Benchmarks, type PastReport } from "../bridge";
import { IconButton } from "../controls/Button";
import { Choices, Dialog } from "../controls/Dialog";
import { Notice } from "../controls/Notice";
import { useResult } from "../controls/useResult";
import { capitalized, moment, sentence } from "../format";
import { app, attempt } from "../state/app";
import { result } from "../state/bench";

const titleOf = ({ problem, model }: PastReport) => (problem ? "Unreadable report" : model);
const detailOf = ({ suite, started }: PastReport) =>
  [capitalized(suite.replaceAll("+", " + ")), moment(String(started))].filter(Boolean).join(" · ");
const nameOf = (report: PastReport) => `${titleOf(report)}, ${detailOf(report)}`;

export function PastReports() {
  const [deleted, setDeleted] = useState(0);
  const [ticked, setTicked] = useState<string[]>([]);
  const [doomed, setDoomed] = useState<PastReport>();
  const { value: reports, error } = useResult(Benchmarks.Reports, [app.value.measured?.number, deleted]);
  const [newer, older] = reports?.filter(({ id }) => ticked.includes(id)) ?? [];
  const spare = () => setDoomed(undefined);

  function tick(id: string, on: boolean) {
    setTicked(on ? [...ticked.slice(-1), id] : ticked.filter((other) => other !== id));
  }

  function compare() {
    if (newer && older) result.value = { reports: [older.id, newer.id] };
  }

  function remove(id: string) {
    attempt(Benchmarks.Delete(id).finally(() => setDeleted(deleted + 1)));
    tick(id, false);
    spare();
  }

  return (
    <section aria-labelledby="past">
      <h2 id="past">Past reports</h2>
      {error && <Notice failure message={error} />}
      {reports?.length === 0 && <p class="card hint">None yet. Every run is kept here, a cancelled one too.</p>}
      {reports && reports.length > 0 && (
        <ul class="rows past" aria-labelledby="past">
          {reports.length > 1 && (
            <li>
              <small>Tick two to see them side by side.</small>
              <button aria-disabled={!older} onClick={compare}>
                Compare
              </button>
            </li>
          )}
          {reports.map((report) => (
            <li key={report.id}>
              <label>
                <input
                  type="checkbox"
                  aria-label={`Compare ${nameOf(report)}`}
                  disabled={Boolean(report.problem)}
                  checked={ticked.includes(report.id)}
                  onChange={(event) => tick(report.id, event.currentTarget.checked)}
                />
                <strong>
                  {titleOf(report)} {report.partial && <span class="lossy">Partial</span>}
                </strong>
                <small>{detailOf(report)}</small>
                {report.problem && <small>{sentence(report.problem)}</small>}
              </label>
              {!report.problem && (
                <button aria-label={`Open ${nameOf(report)}`} onClick={() => (result.value = { reports: [report.id] })}>
                  Open
                </button>
              )}
              <IconButton icon={Trash2} label={`Delete ${nameOf(report)}`} onClick={() => setDoomed(report)} />
            </li>
          ))}
        </ul>
      )}
      {doomed && (
        <Dialog title="Delete this report?" onClose={spare} onSubmit={() => remove(doomed.id)}>
          <p class="report-name">{nameOf(doomed)}. Any folder or zip that you saved of it stays.</p>
          <Choices onCancel={spare}>
            <button class="primary danger">Delete</button>
          </Choices>
        </Dialog>
      )}
    </section>
  );
}
