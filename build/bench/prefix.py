"""Time the first token of a new question about a long document: uncached, from memory and from disk.

`make bench-prefix` starts it. Linux only. The document is read in full three times, once for each question, and every
cached reply is compared with the uncached one to the same question.
"""

import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

from arguments import new_parser, positive
from driver import CACHE_OFF, THREADS, Reply
from measure import MIB, TABLE_HEAD, Unavailable, evict, report, run, spread, store_files

HERE = Path(__file__).parent
LICENCES = [HERE.parent / "package" / "licences" / f"{name}.txt" for name in ("GPL-3.0", "Apache-2.0", "LGPL-2.1")]
SYSTEM = "Answer questions about the user's text."  # Granite's own has the date in it
# Each is cut to QUESTION_TOKENS, and starts with another token.
QUESTIONS = """
What must I give to my customers if I sell them a device that has a changed copy of such a program inside it? Say
which of these licences asks for the source code, for how long the offer has to stand, and whether I may charge for
it. Name the sections that you rely on, and keep to plain words that a shopkeeper would follow with ease.

Compare what these licences say about patents. Who grants a licence to whom, which claims does it cover, and what
happens to my rights if I go to court over a patent of my own? Point out where the texts differ from one another, and
end with a short piece of advice for a small firm that holds two or three patents and has no lawyer of its own.

Suppose that I broke one of these licences by mistake last spring, and put the matter right as soon as the author
wrote to me about it. Have I lost my rights for ever, or do they come back, and after how many days? Explain also what
becomes of the people who got their copies from me in the meantime, and quote the words that settle each point.
"""
QUESTION_TOKENS, REPLY_TOKENS, SHORT_TOKENS = 64, 128, 1024
BUDGET = 4096 * MIB
MEMORY_TARGET, DISK_TARGET = 80, 40
BLOCK_BYTES = 512  # of the kernel's disk statistics


def paragraphs(text: str) -> list[str]:
    """Return them without their line breaks and indents, which would be many of the tokens."""
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def device_bytes(folder: Path) -> int:
    """Return what a folder's disk has written. A process's own count has pages that were rewritten in the cache too."""
    os.sync()
    device = folder.stat().st_dev
    try:
        counts = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
    except OSError as error:
        raise Unavailable(f"the work folder is not on a disk with statistics ({error})") from error
    return int(counts[6]) * BLOCK_BYTES


class Bench:
    def __init__(self, sluice: Path, programs: Path, work: Path, rounds: int) -> None:
        self.sluice, self.programs, self.work, self.rounds = sluice, programs, work, rounds
        self.home = work / "home"
        os.environ["SLUICE_HOME"] = str(self.home)

    def written(self, text: str) -> Path:
        file = self.work / "input"
        file.write_text(text)
        return file

    def cut(self, text: str, tokens: int) -> str:
        return run(self.programs / "divergence", "cut", self.home / "models", "granite", self.written(text), tokens).output

    def fill_store(self, *files: Path) -> None:
        for file in store_files(self.home):
            file.unlink()
        for file in files:
            shutil.copy(file, self.home)
        os.sync()

    def in_new_process(self, prompt: str, *flags: str) -> Reply:
        before = device_bytes(self.work)
        done = run(self.sluice, "run", "granite", "--prompt-file", self.written(prompt), "--system", SYSTEM, "--json",
                   "--backend", "cpu", "--threads", THREADS, "--budget", f"{BUDGET // MIB}MiB", "--temperature", 0,
                   "--ignore-eos", "--max-tokens", REPLY_TOKENS, *flags)
        reply: Reply = json.loads(done.output)
        return reply | {"seconds": done.seconds, "device_bytes": device_bytes(self.work) - before}

    def in_one_process(self, prompts: list[str]) -> list[Reply]:
        """The store is turned off for the last prompt, so that only memory can serve it."""
        steps: list[dict[str, Any]] = [
            {
                "options": {"backend": "cpu", "threads": THREADS, "budget": BUDGET},
                "request": {
                    "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}],
                    "conversation": str(number), "temperature": 0, "ignore_eos": True, "max_tokens": REPLY_TOKENS,
                },
            }
            for number, prompt in enumerate(prompts, start=1)
        ]
        steps[-1]["options"]["prefix_cache"] = CACHE_OFF
        return list(json.loads(run(self.programs / "requests", self.sluice, "granite", self.written(json.dumps(steps))).output))

    def from_disk(self, prompt: str) -> tuple[list[Reply], list[Reply]]:
        """Return cold and warm replies. Each starts from the store as it is now, since a run adds its question."""
        kept = [Path(shutil.copy(file, self.work)) for file in store_files(self.home)]
        cold, warm = [], []
        for _ in range(self.rounds):
            self.fill_store(*kept)
            evict(*store_files(self.home))
            cold.append(self.in_new_process(prompt))
            self.fill_store(*kept)
            warm.append(self.in_new_process(prompt))
        return cold, warm

    def long_document(self, text: str, tokens: int) -> None:
        document = self.cut(text, tokens)
        first, second, third = (f"{document}\n\n{self.cut(each, QUESTION_TOKENS)}" for each in paragraphs(QUESTIONS))
        other = (HERE / "texts" / "prose.txt").read_text()

        opening, straight, _, between = self.in_one_process([first, second, other, third])
        self.fill_store()
        off = self.in_new_process(second, "--prefix-cache", "off")
        on = self.in_new_process(third)
        stored = sum(file.stat().st_size for file in store_files(self.home))
        cold, warm = self.from_disk(first)

        uncached = [opening, off, on]
        assert all(reply["reused_prefix_tokens"] == 0 and reply["cache_hit_rate"] == 1 for reply in uncached), uncached
        waits = [reply["ttft_ms"] for reply in uncached]
        report(f"first token after {off['prompt_tokens']:,} tokens, uncached", f"{spread([wait / 1000 for wait in waits])} s")
        for title, replies, expected, target in [
            ("from memory, straight after", [straight], off, MEMORY_TARGET),
            ("from memory, after another conversation", [between], on, MEMORY_TARGET),
            ("from disk in a new process, cold", cold, opening, DISK_TARGET),
            ("from disk in a new process, in the page cache", warm, opening, DISK_TARGET),
        ]:
            report_cached(title, replies, expected, min(waits), target)

        report("saving the document", f"{on['saved_prefix_bytes'] / MIB:.0f} MiB in {on['save_ms'] / 1000:.1f} s")
        report("its store, and its writes to the device", f"{stored / MIB:.0f} MiB, {on['device_bytes'] / MIB:.0f} MiB")
        report("saving a new question: its states, and writes to the device",
               f"{warm[0]['saved_prefix_bytes'] / MIB:.1f} MiB, {warm[0]['device_bytes'] / MIB:.1f} MiB")
        report("the whole command, cache on and off", f"{on['seconds']:.1f} s, {off['seconds']:.1f} s")
        report_speeds("the document", [on], [off])

    def short_document(self, text: str) -> None:
        """One pair of runs says little on a noisy machine, and these are cheap enough to repeat."""
        prompt, on, off = self.cut(text, SHORT_TOKENS), [], []
        for _ in range(self.rounds):
            self.fill_store()
            on.append(self.in_new_process(prompt))
            off.append(self.in_new_process(prompt, "--prefix-cache", "off"))
        report_speeds(f"{SHORT_TOKENS:,} tokens", on, off)


def report_cached(title: str, replies: list[Reply], expected: Reply, uncached_ms: float, target: int) -> None:
    read = {reply["prompt_tokens"] - reply["reused_prefix_tokens"] for reply in replies}
    assert min(read) >= QUESTION_TOKENS, "the question was not new"
    waits, restores = [reply["ttft_ms"] for reply in replies], [reply["restore_ms"] for reply in replies]
    ratio = uncached_ms / statistics.median(waits)
    figures = f"{ratio:.0f}x: {spread(waits)} ms, with {statistics.median(restores):.0f} to restore; {max(read)} tokens read"
    report(title, figures, f"at least {target}x", ratio >= target)
    same = all(reply["token_ids"] == expected["token_ids"] for reply in replies)
    report(f"its {len(expected['token_ids'])} tokens", "the same" if same else "OTHERS", "the uncached ones", same)


def report_speeds(after: str, on: list[Reply], off: list[Reply]) -> None:
    for measure, key in ("reading", "prompt_tps"), ("decoding after", "decode_tps"):
        saving, plain = [reply[key] for reply in on], [reply[key] for reply in off]
        ratio = statistics.median(saving) / statistics.median(plain)
        report(f"{measure} {after}, cache on against off", f"{ratio:.2f}x: {spread(saving)} and {spread(plain)} tokens/s")


def main() -> None:
    parser = new_parser(__doc__, "a folder with the divergence and requests programs and 3 GB of room",
                        rounds="of the runs that are quick")
    parser.add_argument("--tokens", type=positive, default=12_000, help="of the document")
    args = parser.parse_args()

    text = "\n\n".join(paragraph for file in LICENCES for paragraph in paragraphs(file.read_text()))
    with tempfile.TemporaryDirectory(prefix="prefix.", dir=args.work) as work:
        bench = Bench(args.sluice, args.work, Path(work), args.rounds)
        run(bench.sluice, "import", args.checkpoint, "--name", "granite")
        print(f"Granite 3.1 1B-A400M, {THREADS} threads: {args.tokens:,} tokens and a question of {QUESTION_TOKENS}. Figures are "
              f"the median (least-most), and ratios are to the quickest uncached run.\n\n{TABLE_HEAD}", flush=True)
        try:
            bench.long_document(text, args.tokens)
            bench.short_document(text)
        except Unavailable as reason:
            raise SystemExit(f"This cannot be measured here: {reason}.") from reason


if __name__ == "__main__":
    main()
