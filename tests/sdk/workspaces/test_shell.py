"""The shell tool, and the end of all that it starts."""

import asyncio
import subprocess
import sys

import pytest

from helix_temporal import HelixError
from helix_temporal.workspaces import shell
from tests.support.commands import started
from tests.support.waiting import eventually

STUBBORN_CHILD = "trap '' TERM HUP; sleep 600 & echo $! > pid.new; mv pid.new pid"


async def child_of(ctx):
    await eventually((ctx.workspace / "pid").exists)
    return (ctx.workspace / "pid").read_text().strip()


async def dies(pid):
    def is_dead():
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    await eventually(is_dead)


async def test_a_command_runs_in_the_workspace_with_no_input(ctx):
    output = await shell()(ctx, "cat; pwd; printf 'bad \\377' >&2; wait; exit 3")

    assert output == f"{ctx.workspace.resolve()}\nbad \ufffd\n[exit status 3]"


async def test_the_worker_s_variables_stay_with_the_worker(ctx, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")

    output = await shell(env={"GIVEN": "yes"})(ctx, "env")

    assert "GIVEN=yes" in output and "PATH=" in output and "secret" not in output


async def test_long_output_keeps_its_two_ends(ctx):
    output = await shell()(ctx, "echo first; yes | head -c 3000000; echo last")

    assert len(output) < 30_100
    assert output.startswith("first\n") and output.endswith("last\n[exit status 0]")
    assert "[2,970,011 bytes left out]" in output


async def test_what_a_command_leaves_running_dies_when_it_returns(ctx):
    assert await shell()(ctx, STUBBORN_CHILD) == "[exit status 0]"

    await dies(await child_of(ctx))


async def test_the_whole_group_dies_at_the_timeout(ctx):
    with pytest.raises(TimeoutError, match=r"killed after 2 s.*\nso far"):
        await shell(timeout=2)(ctx, f"echo so far; {STUBBORN_CHILD}; wait")

    await dies(await child_of(ctx))


async def test_the_whole_group_dies_on_cancellation(ctx):
    task = asyncio.create_task(shell()(ctx, f"{STUBBORN_CHILD}; wait"))
    child = await child_of(ctx)

    task.cancel()

    await dies(child)
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_the_whole_group_dies_with_a_killed_worker(ctx):
    program = (
        "import asyncio, sys; from helix_temporal import ToolContext, workspaces;"
        "asyncio.run(workspaces.shell()(ToolContext('s', 'c', 'k', None, folder='.'), sys.argv[1]))"
    )
    command = f"{STUBBORN_CHILD}; wait"
    async with started(sys.executable, "-c", program, command, cwd=ctx.workspace):
        child = await child_of(ctx)

    await dies(child)


@pytest.mark.parametrize("timeout", [0, None, float("inf"), "5"])
def test_a_shell_always_has_a_timeout(timeout):
    with pytest.raises(HelixError, match="timeout above zero"):
        shell(timeout=timeout)
