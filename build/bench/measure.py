"""Run commands cold, under a memory limit, and with their memory watched from outside, on Linux; and report figures."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

MIB = 1 << 20
TABLE_HEAD = "| measure | result | target | met |\n|---|---|---|---|"


class Unavailable(Exception):
    """This machine cannot take the measurement."""


@dataclass
class Run:
    output: str
    seconds: float
    peak_bytes: int | None  # each process's own peak of resident memory, added up over those that ran together


def report(measure: str, result: str, target: str = "", met: bool | None = None) -> None:
    """Print a row under TABLE_HEAD."""
    print(f"| {measure} | {result} | {target} | {'' if met is None else 'yes' if met else 'NO'} |", flush=True)


def measure_parts(bench: object, parts: Sequence[str]) -> None:
    """Call the methods with these names, which report their own rows."""
    for name in parts:
        try:
            getattr(bench, name)()
        except Unavailable as reason:
            report(name, f"unavailable: {reason}")


def spread(samples: list[float]) -> str:
    return f"{statistics.median(samples):.1f} ({min(samples):.1f}-{max(samples):.1f})"


def store_files(home: Path) -> list[Path]:
    """Return the files of a data folder's cached prefixes."""
    return list(home.glob("prefixes.db*"))


def evict(*paths: Path) -> None:
    """Drop files from the page cache, where a memory limit would not charge for them."""
    if not hasattr(os, "posix_fadvise"):
        raise Unavailable("a cold run needs Linux")
    os.sync()
    for path in paths:
        for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def counters(file: Path) -> dict[str, int]:
    """Read the lines of a kernel's file that start with a name and a number."""
    rows = map(str.split, file.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def available_memory() -> int:
    if not Path("/proc/meminfo").exists():
        raise Unavailable("reading the available memory needs Linux")
    return counters(Path("/proc/meminfo"))["MemAvailable:"] << 10


@dataclass
class Group:
    """A memory cgroup."""

    folder: Path
    version1: bool

    @property
    def prefix(self) -> list[str]:
        """Runs the command that follows it in the group."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.folder / "cgroup.procs")]

    def used(self) -> int:
        """Return the bytes charged to the group, without the page cache, which the kernel can take back."""
        stat = counters(self.folder / "memory.stat")
        usage = int((self.folder / ("memory.usage_in_bytes" if self.version1 else "memory.current")).read_text())
        return usage - stat["active_file"] - stat["inactive_file"]

    def kills(self) -> int:
        return counters(self.folder / ("memory.oom_control" if self.version1 else "memory.events"))["oom_kill"]


@contextmanager
def memory_limit(limit: int) -> Iterator[Group]:
    """Yield a new child of this cgroup, whose limit counts the page cache too."""
    try:
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        mount, setting = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
        group = Path("/sys/fs/cgroup", mount, own[mount].lstrip("/"), f"sluice-bench.{os.getpid()}")
        group.mkdir()
    except OSError as error:
        raise Unavailable(f"a memory limit needs a Linux cgroup that you may write to ({error})") from error
    try:
        if not (group / setting).exists():
            raise Unavailable("this cgroup does not give its children the memory controller")
        (group / setting).write_text(str(limit))
        yield Group(group, version1=bool(mount))
    finally:
        group.rmdir()


def family_peak(pid: int) -> int:
    peak = 0
    with suppress(OSError):  # it has just ended
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        peak += sum(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM:"))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            peak += sum(family_peak(int(child)) for child in children.read_text().split())
    return peak


def run(*command: object, prefix: Sequence[str] = (), watch: bool = False) -> Run:
    """Run a command to its end. Watching its memory takes processor time, so it is not for runs that are timed."""
    with TemporaryFile("w+") as output, TemporaryFile("w+", errors="replace") as errors:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen([*prefix, *map(str, command)], stdout=output, stderr=errors)
        while watch and process.poll() is None:
            peak = max(peak, family_peak(process.pid))
            time.sleep(0.02)
        status = process.wait()
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status != 0:
            raise SystemExit(f"{command[0]} {command[1]} ended with status {status}:\n{errors.read()[-2000:]}")
        return Run(output.read(), seconds, peak or None)
