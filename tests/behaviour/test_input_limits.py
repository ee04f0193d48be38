"""Input and limits: any string is data, each limit has a name, and no password gets out."""

import logging
from typing import Any
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, HelixError, ToolContext
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.serialization import well_formed
from helix_temporal.testing import ScriptedModel, call
from helix_temporal.testing.contract.scenarios import ODD_STRINGS
from tests.support.looking import events, histories, results, stored_bytes, turn
from tests.support.servers import PASSWORD, Relay
from tests.support.stores import Faulty, needs_temporal, on
from tests.support.waiting import Gate
from tests.support.wire import ANTHROPIC, CHAT, RESPONSES, Call, HttpError, Reply

ODD = "|".join(ODD_STRINGS)


class Notes(BaseModel):
    data: Any = None


def keep(ctx: ToolContext[Notes], data: Any) -> Any:
    ctx.state.data = data
    return data


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def names(limit, text):
    return f"the limit {limit} " in text and f"HELIX_LIMITS__{limit.upper()}" in text


@pytest.fixture
def limit(monkeypatch):
    return lambda name, value: monkeypatch.setenv(f"HELIX_LIMITS__{name.upper()}", str(value))


def test_the_docs_give_every_limit(pytestconfig):
    page = (pytestconfig.rootpath / "docs/reference/settings.md").read_text()

    assert [name for name in InputLimits.model_fields if f"| `{name}` |" not in page] == []


@on("sqlite")
@pytest.mark.parametrize(
    ("name", "most", "arguments"),
    [
        ("message_bytes", 100, lambda n: {"message": "é" * 40 + "x" * (n - 80)}),
        ("id_bytes", 300, lambda n: {"session_id": "s" * n}),
        ("id_bytes", 300, lambda n: {"idempotency_key": "k" * n}),
        ("state_bytes", 100, lambda n: {"state": {"data": "x" * (n - len('{"data":""}'))}}),
        ("nesting", 120, lambda n: {"state": {"data": nested(n - 1)}}),
    ],
)
async def test_a_caller_s_input_passes_at_a_limit_and_is_refused_one_past_it(
    serve, limit, name, most, arguments
):
    limit(name, most)
    helix = await serve(Agent("a", model=ScriptedModel("ok"), state=Notes))

    with pytest.raises(HelixError) as caught:
        await turn(helix, "a", **arguments(most + 1))

    assert caught.value.code == "validation_limit_exceeded"
    assert names(name, caught.value.message)
    assert await helix.sessions() == []
    assert (await turn(helix, "a", **arguments(most))).output == "ok"


@on("sqlite")
@pytest.mark.parametrize(
    ("name", "most", "reply"),
    [
        ("message_bytes", 100, "x" * 101),
        ("calls_per_step", 2, [call("keep", data=1)] * 3),
        ("parts_per_message", 2, ["one", "two", call("keep", data=1)]),
    ],
)
async def test_a_reply_past_a_limit_fails_the_run_and_names_it(serve, limit, name, most, reply):
    limit(name, most)
    helix = await serve(Agent("a", model=ScriptedModel(reply), tools=[keep], state=Notes))

    error = (await turn(helix, "a")).error

    assert (error.code, error.retryable) == ("validation_limit_exceeded", False)
    assert names(name, error.message)
    assert await results(helix) == []


@on("sqlite")
async def test_a_call_past_a_limit_gets_an_error_that_names_it_and_the_run_goes_on(serve, limit):
    def flood() -> str:
        return "x" * 1001

    for name, most in ("message_bytes", 1000), ("state_bytes", 100), ("nesting", 5):
        limit(name, most)
    calls = [call("flood"), call("keep", data="x" * 100), call("keep", data=nested(5))]
    model = ScriptedModel(calls, "ok")
    helix = await serve(Agent("a", model=model, tools=[flood, keep], state=Notes))

    assert (await turn(helix, "a")).output == "ok"

    large, bloating, deep = await results(helix)
    assert large.error_code == bloating.error_code == "limit_exceeded"
    assert deep.error_code == "invalid_arguments"
    assert names("message_bytes", large.text)
    assert names("state_bytes", bloating.text)
    assert names("nesting", deep.text)
    assert (await helix.session("s").info()).state == {"data": None}


async def test_a_message_of_the_largest_size_reaches_the_model_whole(serve):
    text = "x" * InputLimits().message_bytes
    model = ScriptedModel(lambda request: str(request.messages[0].text == text))
    helix = await serve(Agent("a", model=model))

    assert (await turn(helix, "a", text)).output == "True"


@pytest.fixture
def url(request, store):
    return store if store == "memory" else request.getfixturevalue(f"{store}_url")


@on("sqlite")
@pytest.mark.parametrize("store", ["memory", "sqlite", "postgres", "redis"])
async def test_any_string_comes_back_as_it_went_in(serve, url):
    model = ScriptedModel(call("keep", data=ODD), lambda request: request.messages[-1].text)
    helix = await serve(Agent("a", model=model, tools=[keep], state=Notes), store=url)
    odd_id = "|".join(ODD_STRINGS[:-1])

    run = await helix.execute("a", ODD, session_id=odd_id, idempotency_key=odd_id)

    assert (await run.result()).output == ODD
    asked, called, result, answer = await helix.session(odd_id).messages()
    assert asked.text == called.calls[0].arguments["data"] == result.text == answer.text == ODD
    assert (await helix.session(odd_id).info()).state == {"data": ODD}
    assert "".join(event.text for event in await events(run, "text_delta")) == ODD
    assert [session.id for session in await helix.sessions()] == [odd_id]


@pytest.mark.parametrize(
    ("store_url", "model"),
    [("sqlite", CHAT), ("postgres", ANTHROPIC), ("redis", RESPONSES)],
    indirect=["store_url"],
)
async def test_any_string_reaches_the_provider_in_a_form_it_accepts(serve, wire, model):
    def recite() -> str:
        return ODD

    wire.script(Reply(Call("recite")), "ok")
    helix = await serve(Agent("a", model=model, instructions=ODD, tools=[recite]))

    assert (await turn(helix, "a", ODD)).output == "ok"

    asked, _, result = wire.requests[-1].conversation
    assert wire.requests[-1].instructions == asked.text == result.text == well_formed(ODD)


async def everything_shown(helix, run, caplog):
    result = await run.result()
    shown = [result, await events(run), await helix.session("s").runs(), caplog.text]
    stored = map(stored_bytes, await histories(helix, run.workflow_id))
    return repr([*shown, *stored])


@needs_temporal
@on("postgres", "redis")
async def test_a_store_s_password_is_in_no_log_event_or_history_of_a_run_with_outages(
    serve, stack, store_url, caplog
):
    caplog.set_level(logging.DEBUG)
    relay = await stack.enter_async_context(Relay(store_url).running())
    store, gate = Faulty(relay.url), Gate()
    secret = urlsplit(store_url).password or PASSWORD
    quoted = f"db://user:{secret}@host"
    blips = [ConnectionError(f"lost {quoted}")]

    def blip(key, log, *_):
        if log == "rows" and blips:
            raise blips.pop()

    def query() -> str:
        raise ConnectionError(f"can't reach {quoted}")

    store.before["read_log"] = blip
    model = ScriptedModel(call("query"), gate.then("ok"))
    helix = await serve(Agent("a", model=model, tools=[query]), store=store)
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()
    relay.drop_connections()
    gate.open()

    shown = await everything_shown(helix, run, caplog)

    assert "db://user:***@host" in shown
    assert f":{secret}@" not in shown


@needs_temporal
@on("sqlite")
async def test_a_key_that_the_provider_quotes_is_in_no_log_event_or_history(
    serve, wire, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "helix")
    key = "sk-ant-0123456789abcdefghij"
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    wire.script(HttpError(503, f"Busy, {key}."), HttpError(401, f"The key {key} is wrong."))
    helix = await serve(Agent("a", model=ANTHROPIC))

    shown = await everything_shown(helix, await helix.execute("a", "go", session_id="s"), caplog)

    assert "provider_authentication" in shown
    assert key not in shown
