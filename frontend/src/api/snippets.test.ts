// Real shells and a real Python read the examples, with stand-ins that print what they are given.

import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { snippets } from "./snippets";

const url = "http://[::1]:7584";
const key = "a $key";
const messages = [{ role: "user", content: "Hello" }];

/** Bash would take a piped input for a remote login, and read the user's start-up file. */
const run = (program: string, script: string) =>
  execFileSync(program, ["-c", script], {
    env: { PATH: process.env.PATH, SLUICE_API_KEY: key },
    stdio: ["ignore", "pipe", "inherit"],
  }).toString();

const fakeSDKs = `
import json, sys
from unittest.mock import MagicMock
sdk = sys.modules["openai"] = sys.modules["anthropic"] = MagicMock()
print = lambda *_: None
`;
const printCalls = `
json.dump({name: value for call in sdk.mock_calls for name, value in call.kwargs.items()}, sys.stdout)`;

describe.each([
  ["granite", false],
  [`it's "$HOME" \`id\` $(id) \\n !! *; {a,b} #\n\t日本 😀\\`, true],
])("with the model %j", (model, keyed) => {
  const [curl = "", openAI = "", anthropic = "", agents = ""] = snippets({ url, model, keyed }).map(({ code }) => code);
  const sent = keyed ? key : "unused";

  test.each(["sh", "bash"])("%s passes everything on whole", (shell) => {
    const words = run(shell, `curl() { printf '%s\\0' "$@"; }\n${curl}`).split("\0").slice(0, -1);
    expect(JSON.parse(words.pop() ?? "")).toEqual({ model, messages });
    const authorization = keyed ? ["-H", `Authorization: Bearer ${key}`] : [];
    expect(words).toEqual([
      `${url}/v1/chat/completions`,
      ...authorization,
      "-H",
      "Content-Type: application/json",
      "-d",
    ]);

    const names = ["OPENAI", "ANTHROPIC"].flatMap((api) => [`${api}_BASE_URL`, `${api}_API_KEY`, `${api}_MODEL`]);
    const printed = run(shell, `${agents}\n${names.map((name) => `printenv ${name}`).join("\n")}`);
    expect(printed).toBe([`${url}/v1`, sent, model, url, sent, model, ""].join("\n"));
  });

  test("Python passes everything on whole", () => {
    const given = (code: string): unknown => JSON.parse(run("python3", fakeSDKs + code + printCalls));
    expect(given(openAI)).toEqual({ base_url: `${url}/v1`, api_key: sent, model, messages });
    expect(given(anthropic)).toEqual({ base_url: url, api_key: sent, model, messages, max_tokens: 1024 });
  }, 30_000);
});
