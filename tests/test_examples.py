"""The programs in `examples/` run."""

import json
import runpy
from dataclasses import replace

from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from tests.support.commands import EXPENSES, finished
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


async def test_the_coder_edits_a_copy_and_asks_before_each_command(tmp_path, temporal_address):
    (tmp_path / "greet.sh").write_text("echo helo\n")
    edit = Call("edit_file", {"path": "greet.sh", "old": "helo", "new": "hello"})
    commands = (Call("shell", {"command": text}) for text in ("rm greet.sh", "sh greet.sh"))
    with Wire(Reply(edit), Reply(*commands), "Fixed.") as wire:
        env = wire.env | {"HELIX_TEMPORAL": temporal_address}
        program = EXAMPLES / "coder.py", ".", "Fix the typo"
        script = await finished(*program, cwd=tmp_path, env=env, stdin="n\ny\n")

    diff = "--- a/greet.sh\n+++ b/greet.sh\n@@ -1 +1 @@\n-echo helo\n+echo hello\n"
    assert script.out.endswith(f"Fixed.\n{diff}"), script
    assert wire.requests[-1].conversation[-1].text == "hello\n[exit status 0]"
    assert (tmp_path / "greet.sh").read_text() == "echo helo\n"


async def test_a_users_own_worker_runs_its_workflow_and_the_agent(tmp_path, temporal_address):
    lunch = Call("add_expense", {"what": "Lunch", "amount": 12.5, "category": "food"})
    with Wire(Reply(lunch), "Recorded.") as wire:
        env = wire.env | {"TEMPORAL_ADDRESS": temporal_address}
        script = await finished(EXAMPLES / "own_worker.py", cwd=tmp_path, env=env)

    assert script.status == 0, script
    assert {"Hello, Ada.", "Recorded."} <= set(script.out.splitlines())
    assert wire.requests[-1].conversation[-1].text == "Recorded as number 1."
