"""A user's folder, with the `helix` command in it."""

import textwrap

import pytest

from tests.support.wire import Wire
from tests.workers.cli.command import HELIX, finished, started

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
