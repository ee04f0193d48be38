"""The README's code does what the README says."""

import ast
from datetime import timedelta

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel, call
from tests.support.commands import finished
from tests.support.howtos import python_blocks
from tests.support.wire import Call, Reply, Wire

PROGRAM, DURABLE_TOOL, TIME_TRAVEL = python_blocks("../README.md")


async def test_the_program_runs(tmp_path, temporal_address):
    (tmp_path / "billing.py").write_text(PROGRAM)

    with Wire(Reply(Call("record_credits", {"amount": 5})), "Credited.") as wire:
        env = {**wire.env, "HELIX_TEMPORAL": temporal_address}
        program = await finished("billing.py", cwd=tmp_path, env=env)

    assert (program.status, program.out) == (0, "Credited.\ncompleted {'credits': 5}\n"), program


async def test_the_tool_waits_a_month_and_then_asks(helix_serve, helix_clock):
    sent = []
    names = {"__name__": "billing", "timedelta": timedelta, "send_email": sent.append}
    exec(PROGRAM + DURABLE_TOOL, names)
    model = ScriptedModel(call("collect", invoice="A-17"))
    helix = await helix_serve(Agent("clerk", model=model, tools=[names["collect"]]))
    run = await helix.execute("clerk", "Collect A-17")

    await helix_clock.jump_to_deadline()

    [asked] = (await run.result(through_sleeps=True)).pending
    assert (sent, asked.arguments["question"]) == (["A-17"], "A-17 is overdue. What shall we do?")


async def test_the_session_goes_back_in_time(helix_serve):
    def credit(request):
        last = request.messages[-1]
        return (
            "Done."
            if last.role == "tool"
            else call("record_credits", amount=int(last.text.split()[-1]))
        )

    exec(PROGRAM, names := {"__name__": "billing"})
    helix = await helix_serve(names["billing"], models={"billing": ScriptedModel(credit)})
    run = await helix.execute("billing", "Credit me 5")
    await run.result()

    names |= {"helix": helix, "run": run}
    await eval(compile(TIME_TRAVEL, "README.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)

    await names["rerun"].result()
    states = [(await names[each].info()).state for each in ("session", "copy")]
    assert states == [{"credits": 5}, {"credits": 50}]
