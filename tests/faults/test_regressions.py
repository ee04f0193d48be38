"""Faults that the test of mixed operations found, each cut down to its story."""

import pytest

from helix_temporal import Agent, HelixError, tool
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.testing import ScriptedModel, call
from helix_workers.testing import in_process


@tool
def look() -> str:
    """Look around."""
    return "nothing"


def obey(request):
    said = request.messages[-1].text
    if said == "fail":
        raise ProviderError("No.", ErrorCode.PROVIDER_BAD_REQUEST)
    return call("look") if said in ("look", "nothing") else "ok"


@pytest.fixture
async def session_after(stack):
    """A session that has been sent these messages."""
    agent = Agent("clerk", model=ScriptedModel(obey), tools=[look], max_steps=2)
    helix = await stack.enter_async_context(in_process([agent]))

    async def send(*texts):
        for text in texts:
            await (await helix.execute(agent, text, session_id="s")).result()
        return helix.session("s")

    return send


async def texts(session):
    return [message.text for message in await session.messages()]


async def rewind_and_undo(session):
    await session.rewind(await session.rewind((await session.checkpoints())[0].id))


async def test_retry_still_replaces_the_failed_message_after_a_rewind_was_undone(session_after):
    session = await session_after("fail")
    await rewind_and_undo(session)

    await (await session.retry("better")).result()

    assert await texts(session) == ["better", "ok"]
    assert [run.status for run in await session.runs()] == ["rolled_back", "completed"]


async def test_a_forced_ending_still_needs_a_message_after_a_rewind_was_undone(session_after):
    session = await session_after("look")
    await rewind_and_undo(session)

    with pytest.raises(HelixError, match="Give retry a message"):
        await session.retry()


async def test_resuming_from_a_checkpoint_does_not_bring_back_what_was_edited_away(session_after):
    session = await session_after("hello", "a typo")
    turn_end = (await session.checkpoints())[1].id
    await (await session.edit(2, "mended")).result()
    await session.rewind(turn_end)

    await (await session.resume(from_checkpoint=turn_end)).result()

    assert await texts(session) == ["hello", "ok", "mended", "ok"]


async def test_the_message_after_a_checkpoint_is_found_past_a_detour(session_after):
    session = await session_after("hello")
    start, turn_end = (checkpoint.id for checkpoint in await session.checkpoints())
    await (await session.resume("a detour", from_checkpoint=start)).result()
    await (await session.resume("next", from_checkpoint=turn_end)).result()
    await session.rewind(start)

    await (await session.resume(from_checkpoint=turn_end)).result()

    assert await texts(session) == ["hello", "ok", "next", "ok"]


async def test_a_branch_that_began_mid_turn_carries_that_turn_on_from_there(session_after):
    session = await session_after("hello")
    branch = await session.branch(message_index=1)
    began = (await branch.checkpoints())[-1].id
    await (await branch.resume("never mind")).result()

    await (await branch.resume(from_checkpoint=began)).result()

    assert await texts(branch) == ["hello", "ok"]


async def test_a_branch_with_no_messages_is_not_a_completed_turn(session_after):
    session = await session_after("hello")
    empty = await session.branch(message_index=0)
    await (await empty.resume()).result()

    branch = await empty.branch(message_index=0)

    assert (await branch.info()).status == "interrupted"
