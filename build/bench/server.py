"""Run `sluice serve` on a free loopback port, for the API's benchmark and for the tests with real clients."""

import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import urlsplit

MODEL = "granite"
PATIENCE = 600  # seconds; only a hang takes so long
POLL_SECONDS = 0.02

Metrics = dict[str, float]


@dataclass
class Server:
    url: str
    key: str
    pid: int

    def request(self, path: str, body: str | None = None) -> HTTPConnection:
        """Send a request on a connection of its own, which the caller closes."""
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def metrics(self) -> Metrics:
        with closing(self.request("/metrics")) as connection:
            lines = connection.getresponse().read().decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    def wait_until(self, reached: Callable[[Metrics], bool]) -> Metrics:
        deadline = time.monotonic() + PATIENCE
        while not reached(metrics := self.metrics()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server did not reach the state that was awaited: {metrics}")
            time.sleep(POLL_SECONDS)
        return metrics


def tokens(kind: str) -> str:
    """Name the metric that counts a kind of token."""
    return f'sluice_tokens_total{{kind="{kind}",model="{MODEL}"}}'


def idle(metrics: Metrics) -> bool:
    return metrics["sluice_requests_waiting"] == metrics["sluice_requests_running"] == 0


@contextmanager
def serving(sluice: Path, home: Path, *flags: object) -> Iterator[Server]:
    """Yield a server that wants a key. It must end cleanly when asked to."""
    key = secrets.token_hex(16)
    command = [str(sluice), "serve", "--listen", "127.0.0.1:0", "--backend", "cpu", *map(str, flags)]
    environment = os.environ | {"SLUICE_HOME": str(home), "SLUICE_API_KEY": key}
    with (
        TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        assert process.stdout
        url = ""
        try:
            if url := process.stdout.readline().strip():
                yield Server(url, key, process.pid)
        finally:
            process.terminate()
            if process.wait() or not url:
                log.seek(0)
                raise RuntimeError(f"sluice serve ended with status {process.returncode}:\n{log.read()[-2000:]}")
