"""Someone who has a data folder of their own, and runs the command."""

import json
import os
import subprocess

MODEL = "granite"
PATIENCE = 600  # seconds; only a hang takes so long
# The budget holds about a quarter of the experts.
QUESTION = ["Name the longest rivers of Europe.", "--system", "Be brief.", "--temperature", "0", "--max-tokens", "12",
            "--ignore-eos", "--json", "--backend", "cpu", "--budget", "400MiB", "--prefix-cache", "off"]


class User:
    def __init__(self, sluice, home):
        self.sluice, self.home, self.pack = sluice, home, home / "models" / MODEL
        self.settings = {}
        self.seen = ""  # all that the command has printed

    def start(self, *arguments):
        settings = os.environ | self.settings | {"SLUICE_HOME": str(self.home)}
        return subprocess.Popen([self.sluice, *arguments], env=settings, stdin=subprocess.DEVNULL,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def finish(self, process, fails=False):
        """Return the standard output, or the standard error of a command that is meant to fail."""
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
        self.seen += output + errors
        assert process.returncode == int(fails), output + errors
        return errors if fails else output

    def succeeds(self, *arguments):
        return self.finish(self.start(*arguments))

    def fails(self, *arguments):
        return self.finish(self.start(*arguments), fails=True)

    def imports(self, host, *flags):
        self.settings |= host.settings
        self.succeeds("import", host.url, "--name", MODEL, *flags)

    def reply(self, *flags):
        return json.loads(self.succeeds("run", MODEL, *QUESTION, *flags))

    def files(self):
        return [file for file in self.home.rglob("*") if file.is_file()]

    def disk_bytes(self):
        return sum(file.stat().st_blocks * 512 for file in self.files())
