// Where a remote model finds its experts, and how its sources are doing.

import type { Tiers } from "../bridge";
import { percent, sentence, size } from "../format";

/** The shares are of the experts that tokens chose. The sizes are of all reads, for loading and prompts too. */
export function TierShares({ choices, in_memory, read: { pack, cache, network } }: Tiers) {
  const tiers = [
    { part: "experts", label: "Memory", chosen: in_memory, bytes: null },
    { part: "pack", label: "This disk", ...pack },
    { part: "cache", label: "Disk cache", ...cache },
    { part: "network", label: "Network", ...network },
  ];
  return (
    <section aria-labelledby="tiers">
      <h2 id="tiers">Where experts come from</h2>
      <div class="card tiers">
        <span class="gauge" aria-hidden>
          {choices === 0 && <i data-part="free" style={{ flexGrow: 1 }} />}
          {tiers.map(
            ({ part, chosen }) => chosen > 0 && <i key={part} data-part={part} style={{ flexGrow: chosen }} />,
          )}
        </span>
        <dl>
          {tiers.map(({ part, label, chosen, bytes }) => (
            <div key={part}>
              <dt>
                <i data-part={part} />
                {label}
              </dt>
              <dd>
                {choices > 0 ? percent(chosen / choices) : "no reply yet"}
                {bytes != null && ` · ${size(bytes)} read`}
              </dd>
            </div>
          ))}
        </dl>
        <small>Of the experts that replies have used. The sizes include loading and prompts.</small>
      </div>
    </section>
  );
}

export function Sources({ sources }: Tiers) {
  return (
    <section aria-labelledby="sources">
      <h2 id="sources">Sources</h2>
      <ul class="rows sources" aria-labelledby="sources">
        {sources.map(({ url, state, problem, bytes_per_second: speed }) => (
          <li key={url}>
            <div>
              <span class="path">{url}</span>
              <small>
                {state === "ok" ? "Working" : <strong class="short">Failing</strong>} ·{" "}
                {speed == null ? "not read yet" : `${size(speed)}/s`}
              </small>
              {problem && <small class="short">{sentence(problem)}</small>}
            </div>
          </li>
        ))}
      </ul>
    </section>
  );
}
