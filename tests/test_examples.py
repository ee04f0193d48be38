"""The programs in `examples/` run."""

import json
import os
import runpy
from dataclasses import replace

import pytest

from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from tests.support.coding import Provider, Shell, installed
from tests.support.commands import EXPENSES, finished
from tests.support.howtos import run_howto
from tests.support.repositories import git, repository
from tests.support.wire import Call, Reply, Wire

EXAMPLES = EXPENSES.parent


async def test_the_bookkeeper_adds_lists_totals_and_removes_once_approved(
    temporal_address, sqlite_url
):
    script = ScriptedModel(
        [
            call("add_expense", what="Tea", amount=0.1, category="Food", day="2020-05-02"),
            call("add_expense", what="Bun", amount=0.2, category="food"),
            call("add_expense", what="Bus", amount=3, category="travel", day="2020-01-01"),
            call("add_expense", what="Mistake", amount=99, category="food"),
            call("remove_expense", number=4),
            call("today"),
        ],
        [
            call("remove_expense", number=4),
            call("list_expenses"),
            call("totals", since="2020-05-01"),
        ],
        "Done.",
    )
    agent = replace(runpy.run_path(str(EXPENSES))["bookkeeper"], model=script)

    async with local([agent], temporal=temporal_address, store=sqlite_url) as helix:
        run = await helix.execute(agent, "Keep my books.", session_id="s")
        for _ in range(2):
            [removal] = (await run.result()).pending
            run = (await helix.session("s").approve(removal.call_id)).run
        await run.result()

    *earlier, missing, listed, totals = script.requests[-1].messages
    assert not any(message.result.is_error for message in earlier if message.result)
    assert "There is no expense number 4." in missing.text
    assert [entry["what"] for entry in json.loads(listed.text).values()] == ["Tea", "Bun", "Bus"]
    assert json.loads(totals.text) == {"total": "0.3", "by_category": {"food": "0.3"}}


async def test_the_in_process_script_needs_no_key(tmp_path, temporal_address):
    env = {"HELIX_TEMPORAL": temporal_address}

    script = await finished(EXAMPLES / "in_process.py", cwd=tmp_path, env=env)

    assert script.out.splitlines() == [
        "Calling add_expense",
        "I have recorded 12.50 for lunch.",
        "The run is completed. Expenses in the book: 1",
    ], script


@pytest.mark.parametrize("applies", [False, pytest.param(True, marks=pytest.mark.full)])
async def test_the_coder_works_in_a_sandbox_and_prints_a_patch(tmp_path, temporal_address, applies):
    project = repository(tmp_path / "project", {"greet.py": "print('helo')\n"})
    edit = Call("edit_file", {"path": "greet.py", "old": "helo", "new": "hello"})
    check = Call("shell", {"command": "pwd; .venv/bin/python greet.py; git status -s"})
    with Wire(Reply(edit), Reply(check), "Fixed.") as wire:
        env = wire.env | {"HELIX_TEMPORAL": temporal_address}
        program = EXAMPLES / "coder.py", "project", "Fix the typo", *["--apply"] * applies
        script = await finished(*program, cwd=tmp_path, env=env)

    assert "Fixed." in script.err, script
    said = wire.requests[-1].conversation[-1].text
    assert said == "/workspace\nhello\n M greet.py\n[exit status 0]"
    if not applies:
        git(project, "apply", stdin=script.out)
    assert (project / "greet.py").read_text() == "print('hello')\n"


def with_only(program, provider, folder):
    """Variables under which the pinned copy of a program is the first on PATH."""
    (folder / "bin").mkdir()
    (folder / "bin" / program).symlink_to(installed(program))
    return provider.env | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


@pytest.mark.coding
async def test_a_coding_program_works_on_a_repository(tmp_path, temporal_address):
    project = repository(tmp_path / "project", {"greet.py": "print('helo')\n"})
    with Provider(Shell("sed -i s/helo/hello/ greet.py"), "Fixed.") as provider:
        env = with_only("codex", provider, tmp_path) | {"HELIX_TEMPORAL": temporal_address}
        program = EXAMPLES / "coding_agent.py", "codex", "project", "Fix the typo"
        script = await finished(*program, cwd=tmp_path, env=env)

    assert "s/helo/hello/" in script.err and "Fixed." in script.err, script
    git(project, "apply", stdin=script.out)
    assert (project / "greet.py").read_text() == "print('hello')\n"


@pytest.mark.coding
@pytest.mark.full
async def test_the_how_to_of_coding_agents_runs(tmp_path, temporal_address):
    repository(tmp_path / "project", {"greet.py": "print('helo')\n"})
    answers = Shell("sed -i s/helo/hello/ greet.py"), "Fixed.", Shell("touch x"), "Ok.", "Added."
    with Provider(*answers) as provider:
        env = with_only("claude", provider, tmp_path) | {"HELIX_TEMPORAL": temporal_address}
        printed = await run_howto("how-to/coding-agents.md", tmp_path, env, slice(1))

    assert "+print('hello')" in printed and "b/x" not in printed
    assert "Rewrite" not in str(provider.requests[-1].body["messages"])


async def test_a_users_own_worker_runs_its_workflow_and_the_agent(tmp_path, temporal_address):
    lunch = Call("add_expense", {"what": "Lunch", "amount": 12.5, "category": "food"})
    with Wire(Reply(lunch), "Recorded.") as wire:
        env = wire.env | {"TEMPORAL_ADDRESS": temporal_address}
        script = await finished(EXAMPLES / "own_worker.py", cwd=tmp_path, env=env)

    assert script.status == 0, script
    assert {"Hello, Ada.", "Recorded."} <= set(script.out.splitlines())
    assert wire.requests[-1].conversation[-1].text == "Recorded as number 1."
