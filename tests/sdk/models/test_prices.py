"""What a reply costs."""

import pytest

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import Message
from helix_temporal.models import priced, resolve_model
from helix_temporal.testing import ScriptedModel
from tests.support.wire import ANTHROPIC, CHAT, HttpError, Reply

ANSWER = Reply("Hello", input_tokens=3000, cached_tokens=2000, output_tokens=100)
SONNET_COST = (1000 * 3 + 2000 * 0.3 + 100 * 15) / 1e6
GPT_COST = (1000 * 2 + 2000 * 0.5 + 100 * 8) / 1e6


@pytest.mark.parametrize(
    ("name", "cost"),
    [(ANTHROPIC, SONNET_COST), ("openai:gpt-4.1", GPT_COST), ("openai-chat:gpt-4.1", GPT_COST)],
)
async def test_a_known_model_costs_its_list_price_with_cached_tokens_at_less(wire, ask, name, cost):
    wire.script(ANSWER)

    usage = (await ask(name)).usage

    assert (usage.cost, usage.unpriced_requests) == (pytest.approx(cost), 0)


@pytest.mark.parametrize("model", [CHAT, ScriptedModel("Hello")])
async def test_an_unknown_model_is_counted_as_unpriced(wire, ask, model):
    wire.script(ANSWER)

    usage = (await ask(model)).usage

    assert (usage.cost, usage.unpriced_requests) == (0, 1)


@pytest.mark.parametrize("model", ["openai-chat:gpt-4.1", priced(CHAT, input=1, output=1)])
async def test_a_reply_whose_counts_never_came_is_not_taken_for_free(wire, ask, model):
    wire.script(Reply("Hello", cut_after=3))

    assert (await ask(model)).usage.unpriced_requests == 1


async def test_the_price_is_that_of_the_model_that_answered(wire, ask):
    wire.script(HttpError(503), ANSWER)
    model = resolve_model(priced(CHAT, input=99, output=99), fallbacks=[ANTHROPIC])

    assert (await ask(model)).usage.cost == pytest.approx(SONNET_COST)


@pytest.mark.parametrize(("cache_read", "cost"), [(None, 0.032), (1, 0.014), (0, 0.012)])
async def test_a_stated_price_replaces_the_list_price(wire, ask, cache_read, cost):
    wire.script(ANSWER)
    model = priced(ANTHROPIC, input=10, output=20, cache_read=cache_read)

    reply = await ask(resolve_model(model, settings={"max_tokens": 77}))

    assert (reply.usage.cost, wire.requests[0].body["max_tokens"]) == (cost, 77)


async def test_a_script_can_have_a_price(ask):
    model = priced(ScriptedModel("one two three"), input=1_000_000, output=2_000_000)

    usage = (await ask(model, Message.user("two words"))).usage

    assert (usage.cost, usage.unpriced_requests) == (8, 0)


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf"), "3", None, True])
def test_a_price_must_be_a_number_of_dollars(rate):
    with pytest.raises(InvalidInputError, match="The output price"):
        priced(CHAT, input=1, output=rate)
