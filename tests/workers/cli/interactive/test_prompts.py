"""`helix chat` on a turn that waits for someone."""

import pytest

from helix_temporal import connect
from helix_temporal.core.rules import waits
from tests.support.commands import terminal

DESK = """
@tool(approval=True, timeout=3600)
def refund(order: str) -> str:
    return f"refunded {order}"

@tool(client=True)
def count() -> int: ...

def report(request):
    return " | ".join(m.result.error_code or m.text if m.result else m.text
                      for m in request.messages if m.text)

def desk(*steps):
    return Agent("desk", model=ScriptedModel(*steps, report), tools=[refund, count])
"""
TWO_REFUNDS = DESK + "agent = desk([call('refund', order='a'), call('refund', order='b')])"


@pytest.fixture
async def elsewhere(project, temporal_address):
    """A client in another process than the chat."""
    async with connect(temporal=temporal_address, data_dir=project.folder / ".helix") as helix:
        yield helix


async def test_piped_lines_answer_each_call_and_a_misfit_is_asked_for_again(project):
    project.write_app(
        DESK + "agent = desk([call('refund', order='a' * 5000), call('refund', order='b')], "
        "[call('count'), call('count')])"
    )
    lines = "go", "maybe", "", "Y", "no, too old", "many", "7", "/error No idea.", "thanks"

    chat = await project.helix("chat", "app.py", stdin="\n".join(lines))

    turn = f"go | refunded {'a' * 5000} | denied | 7 | client_error"
    assert (chat.status, chat.out) == (0, f"{turn}\n{turn} | {turn} | thanks\n")
    assert f'"order": "{"a" * 5000}"' in chat.err
    assert chat.err.count("Approve it?") == 4
    assert "The reason given: too old" in chat.err
    assert "'many' is not of type 'integer'" in chat.err


async def test_the_end_of_input_leaves_the_session_paused_and_the_next_chat_asks_again(project):
    project.write_app(DESK + "agent = desk(call('refund', order='a'))")

    first = await project.helix("chat", "app.py", "--session", "s", stdin="go\n")
    second = await project.helix("chat", "app.py", "--session", "s", stdin="/say never mind\n")

    assert (first.status, first.out) == (0, "")
    assert "The session is paused." in first.err
    assert "helix sessions approve s call_" in first.err
    assert "refund needs approval by " in second.err
    assert second.out == "go | not_executed | never mind\n"


async def test_the_chat_goes_on_when_its_question_times_out_or_is_answered_elsewhere(
    project, elsewhere
):
    project.write_app(TWO_REFUNDS)
    session = elsewhere.session("s")

    async with project.start("chat", "app.py", "--session", "s") as chat:
        chat.type("go\n")
        await chat.prints('"order": "a"', on="err")
        await elsewhere.store.transactor.commit("s", lambda tx: waits.expire(tx, [1]))
        await chat.prints('"order": "b"', on="err")
        await session.approve((await session.info()).pending[0].call_id)
        await chat.prints("go | timeout | refunded b\n")
        chat.type("thanks\n/exit\n")
        await chat.ends()

    assert chat.out.endswith(" | thanks\n")
    assert "The call to refund timed out." in chat.err
    assert "The call to refund was settled elsewhere." in chat.err


async def test_a_childs_call_is_asked_about_and_its_words_are_not_the_answer(project, elsewhere):
    project.write_app(
        DESK + "script = ScriptedModel(call('subagent__desk', message='go'), 'Done.')\n"
        "agent = Agent('boss', model=script, subagents=[desk(call('refund', order='a'))])"
    )
    session = elsewhere.session("s")

    async with project.start("chat", "app.py", "--session", "s") as chat:
        chat.type("go\n")
        await chat.prints("Approve it?", on="err")
        [waiting] = (await session.info()).pending
        await elsewhere.store.transactor.commit(waiting.session_id, lambda c: waits.expire(c, [1]))
        await chat.prints("Done.")
        chat.type("/exit\n")
        await chat.ends()

    assert chat.out == "Done.\n"
    assert "The call to refund timed out.\n[desk] -> refund" in chat.err


async def test_a_yes_that_was_typed_for_one_call_never_approves_the_next(project, elsewhere):
    project.write_app(TWO_REFUNDS)
    session = elsewhere.session("s")

    with terminal() as screen:
        async with project.start("chat", "app.py", "--session", "s", **screen.streams):
            await screen.shows("> ")
            screen.type("go\ry\r")
            await screen.shows("Approve it?")
            await screen.shows("> ")
            screen.type("yes")
            await screen.shows("yes")
            await session.deny((await session.info()).pending[0].call_id)
            await screen.shows('"order": "b"')
            await screen.shows("> ")
            screen.type("\r")
            await screen.shows("dropped")
            screen.type("n\r")

            await screen.shows("go | denied | denied")
