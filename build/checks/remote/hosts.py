"""Three kinds of server that offer a library's pack, each on a free loopback port."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from user import MODEL, PATIENCE

POLL_SECONDS = 0.02

# One process that stays in the foreground, keeps the user's rights, and writes only in its own folder.
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log log;
    client_body_temp_path temporary;
    fastcgi_temp_path temporary;
    proxy_temp_path temporary;
    scgi_temp_path temporary;
    uwsgi_temp_path temporary;
    server {{
        listen {address};
        root "{library}";
    }}
}}
"""


@dataclass
class Host:
    url: str  # of the pack
    settings: dict[str, str]  # the environment that a client needs
    secret: str | None  # the name of the setting that holds one
    process: subprocess.Popen
    log: Path

    def kill(self):
        self.process.kill()
        self.process.wait()

    def expert_reads(self):
        """Only the web server logs them."""
        return self.log.read_text().count(f"GET /{MODEL}/experts-")


def wait_until(reached):
    deadline = time.monotonic() + PATIENCE
    while not reached():
        assert time.monotonic() < deadline, "the state that was awaited never came"
        time.sleep(POLL_SECONDS)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def listening(address, folder, command, **settings):
    """Yield a server's process and its log, once it takes connections."""
    log, (host, port) = folder / "log", address.split(":")

    def ready():
        assert process.poll() is None, f"{command[0]} ended:\n{log.read_text()}"
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0

    with (
        log.open("a") as output,
        subprocess.Popen(command, env=os.environ | settings, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(ready)
            yield process, log
        finally:
            process.kill()


@contextmanager
def share(owner, folder):
    address, key = free_address(), secrets.token_hex(16)
    command = [owner.sluice, "serve", "--listen", address, "--share", MODEL]
    with listening(address, folder, command, SLUICE_HOME=str(owner.home), SLUICE_API_KEY=key) as running:
        yield Host(f"http://{address}/packs/{MODEL}", {"SLUICE_REMOTE_KEY": key}, "SLUICE_REMOTE_KEY", *running)


@contextmanager
def web(owner, folder):
    address, config = free_address(), folder / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(address=address, library=owner.pack.parent))
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"  # which Debian leaves off a user's path
    with listening(address, folder, [nginx, "-p", folder, "-c", config, "-e", "stderr"]) as running:
        yield Host(f"http://{address}/{MODEL}", {}, None, *running)


@contextmanager
def s3(owner, folder, rclone):
    """The library is a bucket, and the server checks each request's signature."""
    address, name, secret = free_address(), "tester", secrets.token_hex(20)
    settings = {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": secret}
    command = [rclone, "serve", "s3", owner.home, "--addr", address, "--auth-key", f"{name},{secret}", "--read-only",
               "--config", "", "--cache-dir", folder]
    with listening(address, folder, command) as running:
        yield Host(f"s3://{owner.pack.parent.name}/{MODEL}", settings, "AWS_SECRET_ACCESS_KEY", *running)
