// Examples to copy. The shell ones suit sh, bash and zsh, and have no comments, which an interactive zsh refuses.

export const keyVariable = "SLUICE_API_KEY";

export interface Target {
  url: string;
  model: string;
  /** The server wants a key, which the examples take from keyVariable. */
  keyed: boolean;
}

export interface Snippet {
  name: string;
  caption: string;
  language: "bash" | "python";
  code: string;
}

function shellWord(text: string): string {
  return /^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Each escape that it writes means the same in JSON and in Python. */
const literal = (text: string) => JSON.stringify(text);

/** Clients insist on some key, though a server without one reads none. */
const anyKey = "unused";

const messages = `[{"role": "user", "content": "Hello"}]`;

function curl({ url, model, keyed }: Target): string {
  return [
    `curl ${shellWord(`${url}/v1/chat/completions`)}`,
    ...(keyed ? [`-H "Authorization: Bearer $${keyVariable}"`] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellWord(`{\n  "model": ${literal(model)},\n  "messages": ${messages}\n}`)}`,
  ].join(" \\\n  ");
}

function pythonClient(name: string, baseURL: string, keyed: boolean): string {
  return `${keyed ? "import os\n" : ""}from ${name.toLowerCase()} import ${name}

client = ${name}(
    base_url=${literal(baseURL)},
    api_key=${keyed ? `os.environ[${literal(keyVariable)}]` : literal(anyKey)},
)`;
}

function openAI({ url, model, keyed }: Target): string {
  return `${pythonClient("OpenAI", `${url}/v1`, keyed)}
reply = client.chat.completions.create(
    model=${literal(model)},
    messages=${messages},
)
print(reply.choices[0].message.content)`;
}

function anthropic({ url, model, keyed }: Target): string {
  return `${pythonClient("Anthropic", url, keyed)}
reply = client.messages.create(
    model=${literal(model)},
    max_tokens=1024,
    messages=${messages},
)
for block in reply.content:
    if block.type == "text":
        print(block.text)`;
}

function environment({ url, model, keyed }: Target): string {
  const exports = (prefix: string, baseURL: string) => `export ${prefix}_BASE_URL=${shellWord(baseURL)}
export ${prefix}_API_KEY=${keyed ? `"$${keyVariable}"` : anyKey}
export ${prefix}_MODEL=${shellWord(model)}`;
  return `${exports("OPENAI", `${url}/v1`)}\n\n${exports("ANTHROPIC", url)}`;
}

export function snippets(target: Target): Snippet[] {
  return [
    { name: "curl", caption: "Shell", language: "bash", code: curl(target) },
    { name: "OpenAI", caption: "Python, with the openai package", language: "python", code: openAI(target) },
    { name: "Anthropic", caption: "Python, with the anthropic package", language: "python", code: anthropic(target) },
    { name: "Agents", caption: "Shell, before you start the agent", language: "bash", code: environment(target) },
  ];
}
