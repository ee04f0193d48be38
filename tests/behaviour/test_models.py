"""Settings, fallbacks, prices and recordings, in whole runs."""

import sys

import pytest

from helix_temporal import Agent, HelixError, ToolContext
from helix_temporal.testing import ScriptedModel, call, recorded
from tests.support.commands import finished
from tests.support.engines import as_variables
from tests.support.howtos import python_blocks, run_howto
from tests.support.looking import events, turn
from tests.support.stores import on
from tests.support.wire import CHAT, Call, HttpError, Reply

pytestmark = on("sqlite")


@pytest.fixture
def env(services):
    return as_variables(services)


async def test_a_misspelt_setting_stops_the_worker_from_starting(serve, wire):
    with pytest.raises(HelixError, match="Did you mean 'max_tokens'") as raised:
        await serve(Agent("a", model=CHAT, model_settings={"max_token": 5}))

    assert raised.value.code == "validation_error"


async def test_a_fallback_speaks_only_once_the_broken_reply_is_taken_back(serve, wire):
    wire.script(lambda request: Reply("Half a", drop=True, cut_after=2))
    helix = await serve(Agent("a", model=CHAT, fallbacks=[ScriptedModel("Whole")]))

    run = await helix.execute("a", "go")

    assert (await run.result()).output == "Whole"
    seen = [getattr(e, "text", e.type) for e in await events(run, "text_delta", "step_reset")]
    assert seen[-2:] == ["step_reset", "Whole"]
    assert len(wire.requests) == 1


async def test_a_tree_of_agents_replays_under_other_ids_until_it_diverges(serve, tmp_path):
    def whoami(ctx: ToolContext[None]) -> str:
        """Say which call of which session this is."""
        return f"{ctx.session_id} {ctx.call_id}"

    def team(boss, helper, record):
        boss, helper = (recorded(m, tmp_path / "team.json", record=record) for m in (boss, helper))
        return Agent("a", model=boss, subagents=[Agent("b", model=helper, tools=[whoami])])

    errands = [call("subagent__b", message=text) for text in ("one", "two", "two")]
    boss = ScriptedModel(errands, lambda request: request.messages[-1].text)
    helper = ScriptedModel(call("whoami"), lambda request: request.messages[-1].text)
    live = await turn(await serve(team(boss, helper, True), app="live"), "a", session_id="s1")
    helix = await serve(team("nobody:x", "nobody:x", False), app="replay")

    replayed = await turn(helix, "a", session_id="s2")
    other = await turn(helix, "a", "Something else", session_id="s3")

    assert (replayed.status, replayed.usage) == ("completed", live.usage)
    assert replayed.output.startswith("child_")
    assert replayed.output != live.output
    assert (other.error.code, other.error.retryable) == ("provider_replay_diverged", False)


async def test_the_how_to_on_models_falls_back_and_prices_the_answer(wire, env, tmp_path):
    wire.script(HttpError(529), HttpError(503), Reply("Hi.", input_tokens=2000, output_tokens=500))

    assert await run_howto("how-to/models.md", tmp_path, env) == "Hi. $0.0020\n"


async def test_the_how_to_on_recording_replays_with_no_key_and_no_sdk(
    wire, env, tmp_path, monkeypatch
):
    wire.script(Reply(Call("stock", {"item": "kettle"})), "Twelve.")
    assert await run_howto("how-to/recording.md", tmp_path, env) == "Twelve.\n"

    loaded = "print({'pydantic_ai', 'openai', 'anthropic'} & set(__import__('sys').modules))"
    (tmp_path / "howto.py").write_text(python_blocks("how-to/recording.md")[0] + loaded)
    for name in wire.env:
        monkeypatch.delenv(name)
    replay = await finished(sys.executable, "howto.py", cwd=tmp_path, env=env)

    assert replay.out == "Twelve.\nset()\n", replay


async def test_a_server_gets_its_own_call_id_back_also_when_it_repeats_it(serve, wire):
    def look() -> str:
        """Look around."""
        return "Nothing."

    own = "functions.look:0"
    wire.own_ids = {own}
    wire.script(*[Reply(Call("look", {}, own)), "Done"] * 2)
    helix = await serve(Agent("a", model=CHAT, tools=[look]))

    await turn(helix, "a")
    await turn(helix, "a")

    assert [row.call_id for row in wire.requests[-1].conversation if row.call_id] == [own, own]
    stored = await helix.session("s").messages()
    assert len({call.call_id for message in stored for call in message.calls}) == 2
