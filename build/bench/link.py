"""Two network namespaces with a link of a fixed rate between them. The machine's own network is not touched."""

import ctypes
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from measure import MIB, Unavailable, run

NEAR_ADDRESS, FAR_ADDRESS = "192.0.2.1", "192.0.2.2"  # of a range that is never routed
CLONE_NEWNET = 0x40000000
# What an idle link lets through at once: a millisecond's worth at 1 Gbit/s, and the least that holds two of the
# kernel's 64 KiB segments. With much more, a read after a pause would beat the rate.
BURST = "128kb"
PROBE_BYTES = 128 * MIB


def join(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot join a network namespace")


@contextmanager
def inside(name: str) -> Iterator[None]:
    """The sockets and processes that this thread makes meanwhile are in the namespace, and stay there."""
    with open("/proc/thread-self/ns/net") as before, open(f"/run/netns/{name}") as namespace:
        join(namespace.fileno())
        try:
            yield
        finally:
            join(before.fileno())


@dataclass
class Link:
    near: str
    far: str

    def throughput(self) -> float:
        """Return the bytes a second that a bare TCP stream brings from the far end."""
        with inside(self.far):
            listener = socket.create_server((FAR_ADDRESS, 0))
        with inside(self.near):
            receiver = socket.create_connection(listener.getsockname())
        with ThreadPoolExecutor() as pool, listener, receiver, listener.accept()[0] as sender:
            content, room, received = bytes(PROBE_BYTES), bytearray(MIB), 0
            began = time.perf_counter()
            pool.submit(sender.sendall, content)
            while received < PROBE_BYTES:
                received += receiver.recv_into(room)
            return received / (time.perf_counter() - began)


@contextmanager
def linked(megabits: int) -> Iterator[Link]:
    link = Link(f"sluice-near.{os.getpid()}", f"sluice-far.{os.getpid()}")
    if not (shutil.which("ip") and shutil.which("tc")):
        raise Unavailable("a link of a fixed rate needs Linux, with iproute2's ip and tc")
    with ExitStack() as made:
        for name in link.near, link.far:
            attempt = subprocess.run(["ip", "netns", "add", name], check=False, capture_output=True, text=True)
            if attempt.returncode:
                raise Unavailable(f"making a network namespace needs root ({attempt.stderr.strip()})")
            made.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", link.near, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", link.far)
        for name, address in (link.near, NEAR_ADDRESS), (link.far, FAR_ADDRESS):
            run("ip", "-n", name, "address", "add", f"{address}/30", "dev", "wire")
            run("ip", "-n", name, "link", "set", "wire", "up")
            run("tc", "-n", name, "qdisc", "add", "dev", "wire", "root", "tbf", "rate", f"{megabits}mbit",
                "burst", BURST, "latency", "50ms")
        yield link
