"""`helix dev`."""

import os
import signal

import pytest

from helix_temporal import connect
from helix_workers.embedded import server_pid
from tests.support.commands import until
from tests.support.looking import turn

APP = """
import os
Path(f"{os.getpid()}.pid").touch()

async def work() -> str:
    Path("begun").touch()
    await gate()
    return "worked"

agent = Agent("a", model=ScriptedModel(call("work"), "EDITION"), tools=[work])
quick = Agent("b", model=ScriptedModel("EDITION"))
"""


def workers(project):
    return [int(file.stem) for file in project.folder.glob("*.pid")]


async def test_a_run_outlasts_a_broken_edit_and_finishes_on_the_next_good_one(bare_project):
    project, data_dir = bare_project, bare_project.folder / ".helix"
    project.env["HELIX_VERSION"] = "ignored"
    project.write_app(APP.replace("EDITION", "first"))

    async with project.start("dev", "app.py") as dev:
        await dev.prints("Worker ready: a, b\n")
        temporal = server_pid("temporal", data_dir)
        async with connect(data_dir=data_dir) as helix:
            run = await helix.execute("a", "go")
            await until((project.folder / "begun").exists)

            project.write_app("def (")
            await dev.prints("(validation_error)", on="err")
            assert (await turn(helix, "b")).output == "first"

            project.write_app(APP.replace("EDITION", "second"))
            await until(lambda: dev.out.count("Worker ready") == 2, dev)
            await dev.prints("Stopping", on="err")
            project.open_gate()
            assert (await run.result()).output == "second"
            assert (await helix.session(run.session_id).messages())[2].text == "worked"
        dev.process.send_signal(signal.SIGINT)
        await dev.ends()

    assert dev.status == 0
    assert "Console: http://127.0.0.1:" in dev.out
    assert "Temporal UI: http://127.0.0.1:" in dev.out
    assert dev.err.count("error: Can't load app.py: app.py:12: SyntaxError") == 1
    assert "Traceback" not in dev.err
    for pid in [temporal, *workers(project)]:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


async def test_a_worker_that_dies_is_replaced_and_none_outlives_a_killed_command(project):
    project.write_app(APP)

    async with project.start("dev", "app.py") as dev:
        await dev.prints("Worker ready")
        os.kill(*workers(project), signal.SIGKILL)
        await until(lambda: dev.out.count("Worker ready") == 2, dev)
        dev.process.kill()
        await dev.ends()  # A worker would hold its output open.

    assert "The worker exited with status -9." in dev.err
