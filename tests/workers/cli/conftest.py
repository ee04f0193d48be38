"""A user's folder, with the `helix` command in it."""

import asyncio
import logging
import sys
import textwrap

import pytest

from helix_temporal.stores.connection import open_store
from helix_workers.cli import main
from tests.support.commands import HELIX, finished, started
from tests.support.wire import Wire

PRELUDE = """\
import asyncio
from pathlib import Path
from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel, call

def echo(request):
    return "Heard: " + " | ".join(m.text for m in request.messages if m.role == "user")

async def gate():
    while not Path("open").exists():
        await asyncio.sleep(0.01)
"""


class Project:
    def __init__(self, folder, env):
        self.folder = folder
        self.env = env

    def write_app(self, source="agent = Agent('echo', model=ScriptedModel(echo))"):
        """Write `app.py`, whose models and tools may use `echo` and wait at `gate`."""
        (self.folder / "app.py").write_text(PRELUDE + textwrap.dedent(source))

    def open_gate(self):
        (self.folder / "open").touch()

    def start(self, *arguments, **options):
        return started(HELIX, *arguments, cwd=self.folder, env=self.env, **options)

    async def helix(self, *arguments, **options):
        return await finished(HELIX, *arguments, cwd=self.folder, env=self.env, **options)


@pytest.fixture
def bare_project(tmp_path):
    """Nothing is configured."""
    project = Project(tmp_path, {})
    project.write_app()
    return project


@pytest.fixture
def project(bare_project, temporal_address):
    """It uses the tests' Temporal server."""
    bare_project.env["HELIX_TEMPORAL"] = temporal_address
    return bare_project


@pytest.fixture
def wire(bare_project):
    with Wire() as wire:
        bare_project.env.update(wire.env)
        yield wire


@pytest.fixture
def in_process(monkeypatch, capsys):
    """Runs a command here, and gives its status, stdout and stderr. Logging is put back after."""
    loggers = [logging.getLogger(name) for name in ("helix", "temporalio")]
    found = [(logger.handlers, logger.level, logger.propagate) for logger in loggers]

    def helix(*arguments):
        monkeypatch.setattr(sys, "argv", ["helix", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    yield helix
    for logger, (handlers, level, propagate) in zip(loggers, found, strict=True):
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


@pytest.fixture
def on_store(sqlite_url):
    """Runs a function of the store that the commands use."""

    async def apply(function, *arguments, **options):
        async with open_store({"store": sqlite_url}) as store:
            return await function(store, *arguments, **options)

    return lambda *arguments, **options: asyncio.run(apply(*arguments, **options))


@pytest.fixture
def sessions(in_process, monkeypatch, sqlite_url, temporal_address):
    monkeypatch.setenv("HELIX_STORE", sqlite_url)
    monkeypatch.setenv("HELIX_TEMPORAL", temporal_address)
    return lambda *arguments: in_process("sessions", *arguments)
