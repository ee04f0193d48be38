"""A script keeps its place."""

from helix_temporal.core.messages import Message
from helix_temporal.testing import ScriptedModel


async def test_replies_that_a_summary_stands_in_for_still_count(ask):
    model = ScriptedModel("one", "two", "three", "four")
    history = Message.user("Summary"), Message.assistant("three"), Message.user("More")

    reply = await ask(model, *history, omitted_replies=2)

    assert reply.message.text == "four"
