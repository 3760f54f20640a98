import { Benchmarks, type Suite } from "../bridge";
import { capitalized } from "../format";
import { app, usableModels } from "../state/app";
import { choices, choose, measuredIsRemote, measuredModel } from "../state/bench";
import { JobRow, StartButton } from "./Job";

const everySuite = {
  name: "all",
  title: "All of them",
  description: "Every suite, in one report.",
  duration: "many minutes",
};

/** One repeat gives no interval, and fewer than six only a rough one. */
const repeatChoices = [1, 3, 6, 10, 20];

export function Run({ suites }: { suites: Suite[] }) {
  const { repeats } = choices.value;
  const suite = suites.find((one) => one.name === choices.value.suite) ?? everySuite;
  const names = (suite === everySuite ? suites : [suite]).map((one) => one.name);
  const { measuring } = app.value;
  return (
    <section aria-label="Benchmark">
      <ul class="rows">
        <li>
          <label for="bench-model">Model</label>
          <select
            id="bench-model"
            disabled={Boolean(measuring)}
            value={measuredModel.value}
            onChange={(event) => choose({ model: event.currentTarget.value })}
          >
            {usableModels.value.map(({ name }) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        </li>
        <li>
          <label for="bench-suite">
            Suite
            <small>{suite.description}</small>
          </label>
          <select
            id="bench-suite"
            disabled={Boolean(measuring)}
            value={suite.name}
            onChange={(event) => choose({ suite: event.currentTarget.value })}
          >
            {[...suites, everySuite].map(({ name, title }) => (
              <option key={name} value={name}>
                {title}
              </option>
            ))}
          </select>
        </li>
        <li>
          <label for="bench-repeats">Repeats</label>
          <select
            id="bench-repeats"
            disabled={Boolean(measuring)}
            value={repeats}
            onChange={(event) => choose({ repeats: Number(event.currentTarget.value) })}
          >
            <option value={0}>Automatic</option>
            {repeatChoices.map((number) => (
              <option key={number} value={number}>
                {number}
              </option>
            ))}
          </select>
        </li>
        <li>
          <small>
            {repeats === 0 && `${capitalized(suite.duration)}. `}Chats wait meanwhile, and busy apps add noise.
          </small>
          <StartButton
            primary
            refused={measuredIsRemote.value}
            start={() => Benchmarks.Run(measuredModel.value, names, repeats)}
          >
            Run benchmark
          </StartButton>
        </li>
        <JobRow kind="benchmark" />
      </ul>
    </section>
  );
}
