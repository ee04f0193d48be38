"""How a waiting call is shown, and how a typed value is read."""

import json
import shlex
from datetime import date

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, HelixError, PendingCall, tool
from helix_temporal.core.messages import ToolCallPart
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, local
from helix_workers.cli.interactive.parse_answer import submit_text
from helix_workers.cli.options import Connection
from helix_workers.cli.output.pending_calls import describe_call


class Slot(BaseModel):
    day: date


READINGS = [
    (str, "Ada", "Ada"),
    (str, "42", "42"),
    (str, '{"a": 1}', '{"a": 1}'),
    (str, '"Ada"', "Ada"),
    (str, "[" * 5000, "[" * 5000),
    (int, "42", 42),
    (bool, "true", True),
    (date, "2030-01-01", "2030-01-01"),
    (str | None, "null", None),
    (str | None, '"null"', "null"),
    (str | float, "NaN", "NaN"),
    (Slot, '{"day": "2030-01-01"}', {"day": "2030-01-01"}),
]


def returning(kind, name):
    def ask() -> kind: ...

    return tool(ask, name=name, client=True)


def approval(call_id, arguments):
    part = ToolCallPart(call_id=call_id, name="pay", text=json.dumps(arguments))
    return PendingCall(session_id="s", call_id=call_id, name="pay", call=part, kind="approval")


async def test_a_value_is_json_where_that_fits_and_else_text(temporal_address):
    tools = [returning(kind, f"t{n}") for n, (kind, _, _) in enumerate(READINGS)]
    agent = Agent("a", model=ScriptedModel([call(t.name) for t in tools], "done"), tools=tools)

    async with local(
        [agent], temporal=temporal_address, store="memory", timing=Timing(grace=0)
    ) as helix:
        pending = (await (await helix.execute(agent, "go", session_id="s")).result()).pending
        session = helix.session("s")
        for misfit, words in (("{}", "'day' is a required"), ("{day: 1}", "It isn't JSON")):
            with pytest.raises(HelixError, match=words):
                await submit_text(session, pending[-1].call_id, misfit)
        for waiting, (_, text, _) in zip(pending, READINGS, strict=True):
            answered = await submit_text(session, waiting.call_id, text)
        await answered.run.result()

    results = [message.result.value for message in agent.model.requests[-1].messages[2:]]
    assert results == [value for _, _, value in READINGS]


def test_arguments_are_shown_whole_with_nothing_invisible():
    arguments = {"to": "é\u202e\u200b\u2028\x1b[2J\x7f\r\n\ud800 \U000e0041", "memo": "m" * 9000}

    heading, *rest = describe_call(approval("c\nforged", arguments)).split("\n")

    assert heading == "pay needs approval (call c\\nforged)"
    assert all(line.isprintable() for line in rest)
    assert json.loads("".join(rest)) == arguments
    assert "é" in rest[1]


def test_a_suggested_command_has_the_connection_but_not_its_password():
    connection = Connection(store="postgresql://me:hunter2@db/x", app="shop")

    approve, _ = connection.suggest_answers("my trip", [approval("-c; rm", {})]).splitlines()

    assert shlex.split(approve) == [
        *("helix", "sessions", "approve", "--store=postgresql://me:***@db/x", "--app=shop"),
        *("--", "my trip", "-c; rm"),
    ]
