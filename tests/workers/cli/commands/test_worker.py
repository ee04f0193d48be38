"""`helix worker`."""

import signal
from uuid import uuid4

import pytest

from helix_temporal import connect
from tests.support.commands import until

SLOW_TOOL = """
async def work() -> str:
    Path("begun").touch()
    await gate()
    return "worked"

agent = Agent("a", model=ScriptedModel(call("work"), echo), tools=[work])
other = Agent("b", model=ScriptedModel())
"""


@pytest.fixture
async def client(project):
    """Named versions of one app share a task queue, so each test has its own app."""
    app = project.env["HELIX_APP"] = uuid4().hex
    temporal = project.env["HELIX_TEMPORAL"]
    async with connect(temporal=temporal, app=app, data_dir=project.folder / ".helix") as helix:
        yield helix


async def test_sigterm_lets_a_running_tool_finish_and_exits_0(project, client):
    project.write_app(SLOW_TOOL)
    async with project.start("worker", "app.py", "--version", "v7") as worker:
        await worker.prints("\n")
        failed = await client.execute("b", "go", session_id="unscripted")
        await failed.result()
        await client.execute("a", "go", session_id="s")
        await until((project.folder / "begun").exists)
        worker.process.terminate()
        await worker.prints("Stopping", on="err")
        project.open_gate()
        await worker.ends()

    app = client.app
    assert worker.status == 0
    assert worker.out == f"Worker ready: a, b (app {app}, version v7, task queue helix.{app}.v7)\n"
    assert "INFO helix.worker: Session 'unscripted' failed" in worker.err
    assert "worked" in [message.text for message in await client.session("s").messages()]


async def test_a_turn_that_waits_for_its_named_version_says_so(project, client):
    async with project.start("worker", "app.py", "--version", "v7") as worker:
        await worker.prints("Worker ready")
        worker.process.send_signal(signal.SIGINT)
        await worker.ends()
    await client.execute("echo", "one", session_id="s")

    async with project.start("run", "app.py", "two", "--session", "s") as run:
        await run.prints("(framework_no_worker)", on="err")
        run.process.send_signal(signal.SIGINT)
        await run.ends()
    await client.session("s").interrupt()
    resume = await project.helix("sessions", "resume", "s")

    assert worker.status == 0
    assert "It runs on the workers of version 'v7'." in run.err
    assert "No new message was sent." in run.err
    assert "Run `helix worker APP --version v7`." in resume.err


async def test_a_tools_queue_with_no_worker_is_named_and_a_worker_on_it_ends_the_wait(project):
    queue = uuid4().hex
    project.write_app(f"""
        @tool(task_queue="{queue}")
        def render() -> str:
            return "rendered"

        agent = Agent("a", model=ScriptedModel(call("render"), "Done."), tools=[render])
    """)

    async with project.start("run", "app.py", "go") as run:
        await run.prints("(framework_no_worker)", on="err")
        async with project.start("worker", "app.py", "--task-queue", queue) as worker:
            await run.ends()

    assert run.err.count(f"warning: No worker serves task queue '{queue}'") == 1
    assert "<- render: rendered" in run.err
    assert "tool calls only" in worker.out
