"""Time llama.cpp and ik_llama.cpp on Granite, with given settings."""

import argparse
import os
import re
import subprocess
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from driver import THREADS
from granite_gguf import write_gguf
from measure import MIB, evict, memory_limit, run

Settings = dict[str, str]
Options = dict[str, list[str]]  # the values to try, the likeliest first

FORMATS = ["Q4_0", "Q4_K_M"]
COLD_LIMIT = 512 * MIB


@dataclass(frozen=True)
class Task:
    """Decoding after a prompt is timed, or the prompt itself if there are no tokens to decode."""

    prompt: int
    tokens: int
    cold: bool = False

    @contextmanager
    def conditions(self, files: Path) -> Iterator[Sequence[str]]:
        """Yield the prefix of a command that reads these files."""
        if not self.cold:
            yield ()
            return
        evict(files)
        with memory_limit(COLD_LIMIT) as group:
            yield group.prefix


@dataclass(frozen=True)
class Choices:
    weights: Options  # of a resident run
    attention: Options
    mapped: Options  # all those under a memory limit, where repacked weights would not fit


class Peer(ABC):
    name: str
    executable: Path  # whose change calls for a new search of the settings
    choices: Choices

    def __init__(self, work: Path) -> None:
        self.work = work

    def gguf(self, name: str) -> Path:
        return self.work / f"{name}.gguf"

    def speed(self, task: Task, settings: Settings) -> float:
        with task.conditions(self.gguf(settings["format"])) as prefix:
            return self.time(task, settings, prefix)

    @abstractmethod
    def time(self, task: Task, settings: Settings, prefix: Sequence[str]) -> float:
        """Return tokens a second."""


class LlamaCpp(Peer):
    name = "llama.cpp"
    choices = Choices(
        weights={"format": FORMATS, "repack": ["1", "0"]},
        attention={"flash": ["1", "0"], "kv": ["f16", "q8_0"]},
        mapped={"format": FORMATS, "repack": ["0"], "flash": ["1"], "kv": ["f16"]},
    )

    def __init__(self, work: Path, checkpoint: Path, text: str) -> None:
        """Also converts the checkpoint, for both peers."""
        super().__init__(work)
        site = Path(sysconfig.get_path("platlib"))
        self.text, self.program, self.executable = text, work / "peer", next((site / "lib").glob("libllama.*"))
        run("cc", "-O2", Path(__file__).with_name("peer.c"), "-o", self.program, f"-I{site}/include", f"-L{site}/lib",
            "-lllama", f"-Wl,-rpath,{site}/lib")
        if missing := [name for name in FORMATS if not self.gguf(name).exists()]:
            write_gguf(checkpoint, self.gguf("F16"))
            for name in missing:
                run(self.program, "quantize", self.gguf("F16"), self.gguf("partial"), name)
                self.gguf("partial").rename(self.gguf(name))
            self.gguf("F16").unlink()

    def time(self, task: Task, settings: Settings, prefix: Sequence[str]) -> float:
        flash, kv = settings["flash"], settings["kv"]
        state = "" if task.cold else self.work / f"{task.prompt}-{flash}-{kv}.state"
        return float(run(self.program, "time", self.gguf(settings["format"]), self.text, task.prompt, task.tokens,
                         THREADS, settings["repack"], flash, settings.get("ubatch", 512), kv, int(not task.cold),
                         state, prefix=prefix).output)


class IkLlamaCpp(Peer):
    """Its llama-bench feeds random tokens, and warms up with one.

    Granite ignores -muge and -rcache, and -thp needs a reserved pool of huge pages, so those are not tried.
    """

    name = "ik_llama.cpp"
    choices = Choices(
        weights={"format": FORMATS, "rtr": ["1", "0"], "mqkv": ["0", "1"]},
        attention={"fa": ["1", "0"], "kv": ["f16", "q8_0"]},
        mapped={"format": FORMATS, "defer-experts": ["0", "1"], "fa": ["1"], "kv": ["f16"]},
    )

    def __init__(self, work: Path, executable: Path) -> None:
        super().__init__(work)
        self.executable = executable

    def time(self, task: Task, settings: Settings, prefix: Sequence[str]) -> float:
        rest = dict(settings)
        model, kv = self.gguf(rest.pop("format")), rest.pop("kv")
        flags = ["-ctk", kv, "-ctv", kv if rest["fa"] == "1" else "f16", "-ub", rest.pop("ubatch", "512")]
        flags += ["--defer-experts"] if rest.pop("defer-experts", "0") == "1" else []
        flags += [word for name, value in rest.items() for word in (f"-{name}", value)]
        test = ["-p", 0, "-gp", f"{task.prompt},{task.tokens}"] if task.tokens else ["-p", task.prompt]
        output = run(self.executable, "-m", model, "-t", THREADS, "-n", 0, *test, *flags, "-r", 1, "-o", "json",
                     prefix=prefix).output
        (speed,) = re.findall(r'"avg_ts": ([\d.]+)', output)  # its library prints into the midst of the JSON
        return float(speed)


def ik_bench(text: str) -> Path:
    """Check an argument. llama.cpp has a llama-bench too, but without the options that are used here."""
    path = Path(text).expanduser().resolve()
    remedy = "give the path of the llama-bench that you built from ik_llama.cpp"
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file: {remedy}")
    try:
        usage = subprocess.run([path, "--help"], input=b"", capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise argparse.ArgumentTypeError(f"{text} does not run ({error}): {remedy}") from error
    for option in "--run-time-repack", "--merge-qkv", "--defer-experts":
        if option.encode() not in usage.stdout:
            raise argparse.ArgumentTypeError(f"{text} has no option {option}: {remedy}, at 8337e4cd3 or later")
    return path
