"""Runs the built Worker on `workerd`, where a test can kill it and start it again on its data."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress

from tests.cloudflare.build import BUILD_VARIABLE, clean_environment
from tests.cloudflare.install import installed
from tests.support.coding.loopback import has_only_loopback

TOKEN = "dummy-worker-token"


class Miniflare:
    """A context manager. `variables` are the Worker's, over those of `wrangler.jsonc`."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.variables = {"HELIX_TOKEN": TOKEN} | variables
        self.log = folder / "miniflare.log"
        self.port = 0
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def url(self, space):
        return f"http://:{TOKEN}@127.0.0.1:{self.port}/{space}"

    def start(self):
        """Return once it serves, on the port and the data that it had before."""
        if self._process:
            return
        if BUILD_VARIABLE not in os.environ or not has_only_loopback():
            raise RuntimeError("This needs Miniflare. Run it with: python -m tests.cloudflare")
        env, ready = clean_environment(self.folder / "home"), self.folder / "port"
        ready.write_text("")
        arguments = ("serve.js", str(self.port), self.folder, json.dumps(self.variables))
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [installed() / "bin" / "node", *arguments],
                cwd=os.environ[BUILD_VARIABLE],
                env=env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        while not (port := ready.read_text()):
            if self._process.poll() is not None:
                self.kill()
                raise RuntimeError(f"Miniflare didn't start:\n{self.log.read_text()}")
            time.sleep(0.02)
        self.port = int(port)

    def kill(self):
        """End Node and `workerd` with no warning, and return once the port is free."""
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            while self.port and self._is_listening():
                time.sleep(0.02)

    def restart(self):
        self.kill()
        self.start()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
