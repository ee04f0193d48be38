"""Importing the SDK loads only what a program goes on to use."""

import asyncio
import subprocess
import sys
from importlib import import_module

import pytest

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel
from helix_workers import Worker

START_A_SESSION = """
import asyncio, helix_temporal

async def main():
    async with helix_temporal.connect(temporal=sys.argv[1], store=sys.argv[2]) as helix:
        await helix.execute("a", "hi")

asyncio.run(main())
"""


SANDBOXED = """
from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import helix_temporal

@workflow.defn
class Flow:
    @workflow.run
    async def run(self) -> list:
        return [helix_temporal.RunStatus.FAILED, id(helix_temporal.HelixError)]
"""

RUN_IT = """
sys.path.insert(0, sys.argv[1])
import asyncio, uuid, flow
from temporalio.client import Client
from temporalio.worker import Worker

async def main():
    client, name = await Client.connect(sys.argv[2]), uuid.uuid4().hex
    failing = {"workflow_failure_exception_types": [Exception]}
    async with Worker(client, task_queue=name, workflows=[flow.Flow], **failing):
        seen = await client.execute_workflow(flow.Flow.run, id=name, task_queue=name)
    from helix_temporal.core.errors import HelixError
    assert seen == ["failed", id(HelixError)]

asyncio.run(main())
"""


def loaded_by(code, *arguments):
    program = [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)", *arguments]
    return set(subprocess.check_output(program, text=True).split())


def test_the_bare_import_loads_nothing_and_still_reaches_submodules():
    loaded = loaded_by("import helix_temporal")

    assert {name for name in loaded if name.startswith(("helix", "pydantic", "temporalio"))} == {
        "helix_temporal",
        "helix_temporal.lazy_exports",
    }
    assert "helix_temporal.core.errors" in loaded_by(
        "import helix_temporal; helix_temporal.core.errors.HelixError"
    )


async def test_a_process_that_only_starts_sessions_loads_only_the_client(
    temporal_address, sqlite_url
):
    agents = [Agent("a", model=ScriptedModel("hello"))]
    async with Worker(agents, temporal=temporal_address, store=sqlite_url):
        loaded = await asyncio.to_thread(loaded_by, START_A_SESSION, temporal_address, sqlite_url)

    assert not loaded & {
        *("cryptography", "asyncpg", "redis", "jsonschema", "docstring_parser", "mcp", "fastapi"),
        *("pydantic_ai", "openai", "anthropic", "genai_prices", "temporalio.worker"),
        *("helix_activities", "helix_workflows", "helix_workers", "helix_temporal.mcp"),
        *("helix_temporal.workspaces.file_tools", "helix_temporal.workspaces.shell_tool"),
    }


def test_a_name_that_a_sandboxed_workflow_asks_for_first_is_the_host_s(temporal_address, tmp_path):
    (tmp_path / "flow.py").write_text(SANDBOXED)

    assert "flow" in loaded_by(RUN_IT, str(tmp_path), temporal_address)


@pytest.mark.parametrize("name", ["helix_temporal", "helix_workers", "helix_workers.testing"])
def test_each_public_name_is_listed_and_loads(name):
    package = import_module(name)

    assert {"TYPE_CHECKING", "lazy_exports"}.isdisjoint(package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert all(getattr(package, public) is not None for public in package.__all__)
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        assert package.nothing
