"""Messages that a session gets at a time: `execute(at=)`, and the model's own wake-ups."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, HelixError, InputLimits, ToolContext, tool, wake_up_later
from helix_temporal.core import ids
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.core.rules.wake_ups import is_wake_up
from helix_temporal.definitions.wake_up_tool import MAX_WAKE_UPS
from helix_temporal.testing import ScriptedModel, call
from helix_workers.testing import in_process
from tests.support.looking import results, transcript, turn
from tests.support.waiting import Gate, eventually

DAY = timedelta(days=1)
MOMENT = timedelta(milliseconds=50)


class User(BaseModel):
    name: str


def who(ctx: ToolContext[None]) -> str:
    return f"{ctx.caller and ctx.caller.name} {dict(ctx.secrets)}"


@tool(durable=True)
async def nap(ctx: ToolContext[None]) -> str:
    await ctx.sleep(2 * DAY)
    return "rested"


def wake(note="chase", **arguments):
    return call("wake_up_later", note=note, **arguments)


def desk(*tools, woken="followed up", **replies):
    """An agent that gives `replies[text]` for a user's text, and `woken` for a wake-up."""
    replies = {"remind": wake(days=3), "pay": call("pay")} | replies
    replies |= {"who": call("who"), "nap": call("nap")}

    def reply(request):
        if is_wake_up(last := request.messages[-1]):
            return woken() if callable(woken) else woken
        return replies.get(last.text, "ok") if last.role == "user" else "ok"

    tools = [wake_up_later, who, nap, tool(who, name="pay", approval=True), *tools]
    return Agent("a", model=ScriptedModel(reply), tools=tools, caller=User)


@pytest.fixture
def start(stack, clock, sqlite_url):
    async def start(*agents, **options):
        serving = in_process(agents or [desk()], clock=clock, store=sqlite_url, **options)
        helix = await stack.enter_async_context(serving)

        async def verify():
            for each in await helix.sessions():
                assert await helix.store.verify_session(each.id) == []

        stack.push_async_callback(verify)
        return helix, helix.session("s")

    return start


async def said(session):
    """What began each turn."""
    users = [each for each in await session.messages() if each.role == "user"]
    return [each.text.splitlines()[-1] if is_wake_up(each) else each.text for each in users]


async def after_turns(session, count):
    async def is_done():
        return len(await said(session)) == count and (await session.info()).status == "completed"

    await eventually(is_done)
    return await said(session)


# Sent later


async def test_a_message_waits_for_its_time_and_blocks_nothing(start, clock):
    helix, session = await start()
    at = clock.now() + 3 * DAY
    later = await helix.execute("a", "later", session_id="s", at=at, owner="ada")

    [listed], [queued] = await helix.sessions(), await session.queued()
    assert (listed.message_count, listed.upcoming.id, listed.upcoming.at) == (0, later.id, at)
    assert (queued.id, queued.text, queued.at, queued.is_due) == (later.id, "later", at, False)
    await turn(helix, "a", "now")
    await turn(helix, "a", "queued", if_busy="queue")
    await session.resume()
    await clock.advance(2 * DAY)
    assert await said(session) == ["now", "queued"]

    assert await clock.jump_to_deadline() == at
    assert (await later.result()).output == "ok"
    assert await said(session) == ["now", "queued", "later"]
    assert (await session.run()).id == later.id
    assert ((await session.info()).upcoming, await session.queued()) == (None, [])


@pytest.mark.durable
async def test_the_engine_s_timers_start_each_turn_once(serving, deadlines_left_to_timers):
    async with serving([desk(remind=wake(minutes=0.001))]) as helix:
        send = {"session_id": "s", "at": MOMENT, "idempotency_key": "k"}
        runs = [await helix.execute("a", "remind", **send) for _ in range(2)]

        assert runs[0].id == runs[1].id
        assert await after_turns(helix.session("s"), 2) == ["remind", "chase"]
        assert len(await helix.session("s").runs()) == 2


async def test_messages_whose_timers_were_lost_keep_their_order(start, clock, monkeypatch):
    helix, session = await start()
    for text, days in [("third", 4), ("first", 1)]:
        await helix.execute("a", text, session_id="s", at=days * DAY)
    await turn(helix, "a", "remind")
    record = await helix.store.transactor.load("s")
    for opening in record.deadlines:
        await helix._dispatcher.engine.terminate(ids.deadline_id(record, opening), "Lost.")

    monkeypatch.setattr(helix.store.transactor, "clock", lambda: clock.now() + 5 * DAY)

    assert await after_turns(session, 4) == ["remind", "first", "chase", "third"]


async def test_a_message_keeps_its_own_caller_and_secrets(start, clock):
    helix, _ = await start()
    own = {"caller": User(name="ada"), "secrets": {"key": "hers"}}
    later = await helix.execute("a", "who", session_id="s", at=DAY, **own)
    await turn(helix, "a", "who", caller=User(name="bob"), secrets={"key": "his"})

    await clock.advance(DAY)
    await later.result()

    assert [r.text for r in await results(helix)] == ["bob {'key': 'his'}", "ada {'key': 'hers'}"]
    assert await helix.store.transactor.records("s", "secrets", BaseModel) == {}


async def test_a_withdrawn_message_is_never_sent_and_its_timer_ends(start, clock):
    helix, session = await start()
    later = await helix.execute("a", "later", session_id="s", at=DAY)

    assert [await session.withdraw(later.id) for _ in range(2)] == [True, False]

    assert (await later.result()).status == "cancelled"
    record = await helix.store.transactor.load("s")
    timer = await helix._dispatcher.engine.describe(ids.deadline_id(record, 1))
    assert timer.ended == "terminated"
    await clock.advance(2 * DAY)
    assert await said(session) == []


async def test_a_time_that_has_passed_sends_at_once(start):
    helix, _ = await start()

    for at in (datetime.min.replace(tzinfo=UTC), timedelta(), timedelta.min):
        assert (await turn(helix, "a", at=at)).status == "completed"


async def test_bad_times_and_too_many_are_refused(start):
    helix, session = await start(limits=InputLimits(queued_messages=1))
    for options, cause in [
        ({"at": datetime(2100, 1, 1)}, "needs a time zone"),
        ({"at": 60}, "a datetime or a timedelta"),
        ({"at": timedelta.max}, "days ahead"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "days ahead"),
        ({"at": DAY, "if_busy": "steer"}, "can't steer"),
    ]:
        with pytest.raises(HelixError, match=cause):
            await helix.execute("a", "go", session_id="s", **options)
    assert await helix.sessions() == []

    await helix.execute("a", "later", session_id="s", at=DAY)
    with pytest.raises(HelixError, match="queued_messages"):
        await helix.execute("a", "more", session_id="s", at=DAY)
    await turn(helix, "a", "nap")
    await helix.execute("a", "next", session_id="s", if_busy="queue")
    assert [each.text for each in await session.queued()] == ["next", "later"]


async def test_a_message_outlasts_a_rewind_and_stays_out_of_a_branch(start, clock):
    helix, session = await start()
    await turn(helix, "a")
    await helix.execute("a", "later", session_id="s", at=DAY)

    branch = await session.branch()
    await session.rewind((await session.checkpoints())[0].id)
    await clock.advance(DAY)

    assert (await after_turns(session, 1), await said(branch)) == (["later"], ["go"])


async def test_a_first_message_whose_agent_is_gone_leaves_the_due_index(start, clock, sqlite_url):
    async with in_process([desk()], clock=clock, store=sqlite_url) as gone:
        await gone.execute("a", "later", session_id="s", at=DAY)
    _, session = await start(Agent("other", model=ScriptedModel()))

    await clock._move(DAY)

    assert (await said(session), (await session.info()).upcoming) == (["later"], None)


# Wake-ups


async def test_the_model_follows_up_and_the_user_can_talk_meanwhile(start, clock):
    helix, session = await start(desk(woken=call("who")))
    asked = await turn(helix, "a", "remind", caller=User(name="ada"), secrets={"key": "hers"})
    upcoming = (await session.info()).upcoming

    assert (asked.status, upcoming.kind) == ("completed", "wake_up")
    [told] = await results(helix)
    assert f"It is now {upcoming.at - 3 * DAY:%Y-%m-%dT%H:%M:%S}Z" in told.text
    assert f"'follow-up' at {upcoming.at:%Y-%m-%dT%H:%M:%S}Z" in told.text
    await turn(helix, "a", "hello", caller=User(name="bob"))
    assert await clock.jump_to_deadline() == upcoming.at

    assert await after_turns(session, 3) == ["remind", "hello", "chase"]
    assert (await results(helix))[-1].text == "ada {}"
    assert [m.hidden for m in await session.messages() if m.role == "user"] == [False, False, True]
    await clock.advance(30 * DAY)
    assert len(await session.runs()) == 3


async def test_a_model_can_wake_itself_each_day_or_say_nothing(start, clock):
    days = iter([wake(days=1), wake(days=1), ""])
    helix, session = await start(desk(remind=wake(days=1), woken=lambda: next(days)))
    await turn(helix, "a", "remind")

    await clock.advance(7 * DAY)

    assert await after_turns(session, 4) == ["remind", "chase", "chase", "chase"]


async def test_wake_ups_are_replaced_cancelled_and_withdrawn_by_name(start, clock):
    at = clock.now() + 2 * DAY
    several = [wake(name, name=name, hours=1) for name in "xyz"]
    changes = [wake("new", name="x", at=at.isoformat()), wake("", name="y", cancel=True), wake("")]
    helix, session = await start(desk(several=several, changes=changes))
    await turn(helix, "a", "several")
    await turn(helix, "a", "changes")

    replaced, cancelled, listed = [each.text for each in await results(helix)][3:]
    assert ("replaced" in replaced, "cancelled" in cancelled) == (True, True)
    assert [f"'{name}' at" in listed for name in "xyz"] == [True, False, True]
    queued = await session.queued()
    assert [(q.id, q.text) for q in queued] == [("wake_up:z", "z"), ("wake_up:x", "new")]
    assert await session.withdraw("wake_up:z")
    assert await clock.jump_to_deadline() == at
    assert await after_turns(session, 3) == ["several", "changes", "new"]


async def test_a_call_that_can_t_be_used_says_why_and_sets_nothing(start):
    mistakes = {
        "either a delay or a time": wake(),
        "in the future": wake(at="2001-01-01T00:00:00Z"),
        "within a century": wake(days=1e9),
        "timezone": wake(at="2100-01-01T00:00:00"),
        "greater than or equal to 0": wake(days=-1),
        "Give a note": wake("", days=1),
        "No wake-up is named": wake(cancel=True),
        "give no time": wake(cancel=True, days=1),
    }
    many = [wake(name=f"n{n}", days=1) for n in range(MAX_WAKE_UPS + 1)]
    helix, session = await start(desk(go=list(mistakes.values()), many=many))
    await turn(helix, "a")

    for cause, result in zip(mistakes, await results(helix), strict=True):
        assert result.is_error and cause in result.text
    assert await session.queued() == []
    await turn(helix, "a", "many")
    assert "only 20" in (await results(helix))[-1].text
    assert len(await session.queued()) == MAX_WAKE_UPS
    assert (await helix.sessions())[0].upcoming.id == "wake_up:n0"


async def test_both_kinds_wait_behind_an_approval_and_a_sleep(start, clock):
    helix, session = await start()
    await turn(helix, "a", "remind")
    await helix.execute("a", "nap", session_id="s", at=DAY)
    [asked] = (await turn(helix, "a", "pay")).pending

    await clock.advance(4 * DAY)

    assert [(q.text, q.is_due) for q in await session.queued()] == [("nap", True), ("chase", True)]
    assert (await session.approve(asked.call_id)).status == "accepted"
    await clock.jump_to_deadline()
    assert await after_turns(session, 4) == ["remind", "pay", "nap", "chase"]
    assert [each.text for each in await results(helix)][1:] == ["None {}", "rested"]


async def test_a_wake_up_waits_for_a_running_turn_and_a_stop_holds_it(start):
    gate = Gate()
    script = [wake(minutes=0.001), call("pass_through")]
    helix, session = await start(desk(gate.pass_through, go=script))
    await helix.execute("a", "go", session_id="s")
    await gate.reached()

    async def is_due():
        return [each.is_due for each in await session.queued()] == [True]

    await eventually(is_due)
    assert await session.interrupt()
    assert (await session.info()).status == "interrupted"
    await session.resume()
    assert await after_turns(session, 2) == ["go", "chase"]


@pytest.mark.parametrize("stop", ["cancel", "interrupt"])
async def test_a_stop_leaves_what_is_yet_to_come(start, clock, stop):
    gate = Gate()
    helix, session = await start(desk(gate.pass_through, go=call("pass_through")))
    await turn(helix, "a", "remind")
    await helix.execute("a", "go", session_id="s")
    await gate.reached()

    assert await getattr(session, stop)()
    await clock.jump_to_deadline()

    assert await after_turns(session, 3) == ["remind", "go", "chase"]


async def test_a_rewind_takes_a_wake_up_back_and_undo_restores_its_time(start, clock):
    helix, session = await start()
    await turn(helix, "a", "remind")
    upcoming = (await session.info()).upcoming

    undo = await session.rewind((await session.checkpoints())[0].id)
    assert await session.queued() == []
    await clock.advance(DAY)
    await session.rewind(undo)

    assert await clock.jump_to_deadline() == upcoming.at
    assert await after_turns(session, 2) == ["remind", "chase"]


async def test_a_restored_wake_up_whose_time_has_passed_waits_its_full_length(start, clock):
    helix, session = await start()
    await turn(helix, "a", "remind")
    before = (await session.checkpoints())[-1]
    await clock.advance(10 * DAY)
    await after_turns(session, 2)

    earliest = clock.now() + 3 * DAY
    await session.rewind(before.id)
    branch = await session.branch(before.id)

    for each in (session, branch):
        info = await each.info()
        assert (info.status, await said(each)) == ("completed", ["remind"])
        assert earliest <= info.upcoming.at <= clock.now() + 3 * DAY


async def test_a_branch_has_its_own_and_an_edit_or_a_truncate_drops_it(start, clock):
    helix, session = await start()
    await turn(helix, "a", "remind", caller=User(name="ada"))
    kept, cut = await session.branch(), await session.branch()

    await (await session.edit(0, "never mind")).result()
    await helix.store.truncate_messages(cut.id, 1)
    assert (await session.queued(), await cut.queued()) == ([], [])
    await session.delete()
    await clock.advance(3 * DAY)

    assert await after_turns(kept, 2) == ["remind", "chase"]


async def test_a_retry_runs_a_failed_wake_up_s_turn_and_doesn_t_set_it_again(start, clock):
    failures = [ProviderError("No.", ErrorCode.PROVIDER_BAD_REQUEST)]

    def woken():
        if failures:
            raise failures.pop()
        return call("who")

    helix, session = await start(desk(woken=woken))
    await turn(helix, "a", "remind", caller=User(name="ada"))
    await clock.jump_to_deadline()
    assert (await (await session.run()).result()).status == "failed"

    await (await session.retry()).result()

    assert (await said(session), await session.queued()) == (["remind", "chase"], [])
    assert (await results(helix))[-1].text == "ada {}"


async def test_a_child_can_t_set_one(start):
    child = Agent("c", model=ScriptedModel(wake(days=1), "done"), tools=[wake_up_later])
    script = ScriptedModel(call("subagent__c", message="go"), "done")
    helix, session = await start(Agent("a", model=script, subagents=[child]))
    await turn(helix, "a")

    [below] = await session.children()
    assert "wake_up_later -> tool_error" in await transcript(helix, below.id)
    assert below.upcoming is None


async def test_retention_keeps_a_session_that_has_something_coming(start, clock):
    helix, _ = await start()
    await helix.execute("a", "later", session_id="later", at=3 * DAY)
    await asyncio.gather(turn(helix, "a", "remind", "woken"), turn(helix, "a", "go", "idle"))
    await clock.advance(2 * DAY)

    assert await helix.store.delete_sessions(older_than=DAY) == 1
    assert {each.id for each in await helix.sessions()} == {"later", "woken"}
