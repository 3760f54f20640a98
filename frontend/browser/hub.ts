import { once } from "node:events";
import { createReadStream, readdirSync, statSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, join } from "node:path";
import type { Sluice } from "./sluice";

/** Serves a folder as a repository of the Hugging Face hub, on loopback. */
export class Hub {
  sent = 0;
  /** Once it has sent this many bytes, it stalls. */
  allowance = Infinity;

  private readonly server = createServer((request, response) => {
    const { url = "", headers } = request;
    if (!url.includes(`/${this.repo}/`)) return void response.writeHead(404).end();
    if (url.includes("/revision/")) return void response.end(JSON.stringify({ sha: "a".repeat(40) }));
    const sizeOf = (path: string) => statSync(join(this.folder, path)).size;
    if (url.includes("/tree/")) {
      return void response.end(
        JSON.stringify(readdirSync(this.folder).map((path) => ({ type: "file", path, size: sizeOf(path) }))),
      );
    }
    const size = sizeOf(basename(url));
    const [start = 0, end = size - 1] = headers.range?.match(/\d+/g)?.map(Number) ?? [];
    response.writeHead(206, { "Content-Range": `bytes ${start}-${end}/${size}`, "Content-Length": end - start + 1 });
    const file = createReadStream(join(this.folder, basename(url)), { start, end });
    response.on("close", () => file.destroy());
    file.pipe(response);
    file.on("data", (chunk) => (this.sent += chunk.length) > this.allowance && file.unpipe().pause());
  });

  constructor(
    private readonly repo: string,
    private readonly folder: string,
  ) {}

  async serve(sluice: Sluice): Promise<void> {
    await once(this.server.listen(0, "127.0.0.1").unref(), "listening");
    sluice.env.HF_ENDPOINT = `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
    delete sluice.env.HF_HUB_OFFLINE;
  }
}
