// Another computer, as far as Sluice can tell: the command with a data folder of its own, on loopback.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { executable, tiny } from "./setup";
import type { Sluice } from "./sluice";

export class Machine {
  private readonly env: NodeJS.ProcessEnv;
  private running?: ChildProcess;
  private output = "";

  /** It has a tiny model, which it calls "tiny". */
  constructor(sluice: Sluice, name: string, checkpoint = tiny("olmoe")) {
    this.env = { ...sluice.env, SLUICE_HOME: join(sluice.folder, name) };
    execFileSync(executable, ["import", checkpoint, "--name", "tiny"], { env: this.env, stdio: "pipe" });
    sluice.afterwards.push(() => this.kill());
  }

  /** Serves the model's pack, and returns its URL. */
  share(key = ""): Promise<string> {
    return this.start(/http:\S+\/packs\/tiny/, ["serve", "--listen", "127.0.0.1:0", "--share", "tiny"], {
      SLUICE_API_KEY: key,
    });
  }

  /** Runs as the second of these hosts. It writes no prefixes, since its worker outlives a kill by a moment. */
  async follow(hosts: string[]): Promise<void> {
    await this.start(/Waiting for/, ["split", "tiny", "--hosts", hosts.join(), "--rank", "1", "--prefix-cache", "off"]);
  }

  /** Its connections stay open, and nothing comes over them. */
  freeze(): void {
    this.running?.kill("SIGSTOP");
  }

  async kill(): Promise<void> {
    const { running } = this;
    this.running = undefined;
    if (running?.kill("SIGKILL")) await once(running, "close");
  }

  /** Returns the words by which the command says that it is ready. */
  private start(ready: RegExp, args: string[], env = {}): Promise<string> {
    const child = spawn(executable, args, { env: { ...this.env, ...env }, stdio: ["ignore", "ignore", "pipe"] });
    [this.running, this.output] = [child, ""];
    return new Promise((resolve, reject) => {
      child.stderr.on("data", (chunk) => {
        const words = ready.exec((this.output += String(chunk)));
        if (words) resolve(words[0]);
      });
      child.on("close", () => reject(new Error(`sluice ${args.join(" ")} ended: ${this.output}`)));
    });
  }
}

/** Loopback addresses at which nothing listens. */
export async function freeAddresses(count: number): Promise<string[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${(server.address() as AddressInfo).port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}
