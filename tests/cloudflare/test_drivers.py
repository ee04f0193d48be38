"""Each driver carries out a worker's commands, and outlasts workers and its own runtime."""

import re
import time
from contextlib import aclosing
from uuid import uuid4

import pytest

from helix_temporal import ErrorCode
from helix_temporal.engine.cloudflare.commands import (
    MAX_CURSOR_BYTES,
    Announcement,
    Call,
    End,
    Retrying,
    Run,
    Sleep,
    Start,
    Status,
    Wait,
)
from helix_temporal.engine.cloudflare.engine import CloudflareEngine
from helix_temporal.engine.protocol import EngineUnavailableError, Execution, PendingActivity
from tests.cloudflare.miniflare import TOKEN, Miniflare
from tests.cloudflare.puppet import puppet
from tests.support.waiting import eventually

pytestmark = pytest.mark.cloudflare

RUN = "agent__a__s__1__turn-1"
FOR_EVER = 10**9
INPUT = '{"stamp": 12345678901234567890, "word": "süß"}'


@pytest.fixture(params=["miniflare", "miniflare_with_alarms"], ids=["workflow", "alarm"])
def runtime(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def engine(runtime):
    runtime.start()
    async with aclosing(CloudflareEngine(runtime.url(uuid4().hex))) as engine:
        yield engine
        await engine.delete([RUN, "s__"])


@pytest.fixture
async def worker(engine):
    async with puppet(engine) as worker:
        yield worker


def turn(workflow_id=RUN, **fields):
    return Start(**{"id": workflow_id, "kind": "turn", "queue": "q", "input": INPUT} | fields)


async def begun(engine, worker, workflow_id=RUN):
    assert await engine.start(turn(workflow_id))
    return await worker.called()


async def ending(engine, workflow_id=RUN):
    async def how():
        return (await engine.describe(workflow_id)).ended

    return await eventually(how)


async def paused(engine):
    async def has_no_worker():
        return (await engine.describe(RUN)).worker is None

    await eventually(has_no_worker)


async def backlog_is(engine, count):
    async def is_so():
        return await engine.backlog("q") == count

    await eventually(is_so)


async def test_a_workflow_is_called_with_its_cursor_until_it_ends(engine, worker):
    assert await engine.describe(RUN) is None
    request = await begun(engine, worker)
    assert request.call == Call(id=RUN, kind="turn", queue="q", input=INPUT)
    assert request.headers["authorization"] == f"Bearer {TOKEN}"
    assert await engine.describe(RUN) == Execution("q", worker="w1")
    assert not await engine.start(turn())

    request.answer(Run(), cursor="one")
    request = await worker.called()
    assert request.call.cursor == "one"
    request.answer(End(result="42"))

    assert await ending(engine) == "completed"
    assert await engine.status(RUN) == Status(queue="q", ended="completed", result="42")
    assert not await engine.start(turn())


async def test_ids_that_no_instance_could_have_are_kept_apart(engine, worker):
    for workflow_id in (f"{first}{'-' * 300}é.~__turn-1" for first in "ab"):
        request = await begun(engine, worker, workflow_id)
        assert request.call.id == workflow_id
        request.answer(End(how="failed"))
        assert await ending(engine, workflow_id) == "failed"


async def test_a_long_workflow_goes_on_across_drivers_under_its_own_id(engine, worker):
    request = await begun(engine, worker)
    for step in range(50):
        request.answer(Run(), cursor=str(step))
        request = await worker.called()
        assert request.call.cursor == str(step)
    request.answer(Wait(seconds=FOR_EVER), cursor="waits")
    await paused(engine)
    await engine.wake(RUN)
    assert (await worker.called()).call.cursor == "waits"
    assert await engine.delete([RUN]) == 1
    assert await engine.describe(RUN) is None


async def test_wake_ups_are_kept_for_the_next_wait_and_end_only_that(engine, worker):
    request = await begun(engine, worker)
    await engine.wake(RUN)
    await engine.wake(RUN)
    request.answer(Sleep(seconds=0.05), cursor="sleeps")
    request = await worker.called()

    request.answer(Wait(seconds=FOR_EVER), cursor="waits")
    request = await worker.called()

    began = time.time()
    request.answer(Wait(seconds=1.1), cursor="waits again")
    assert (await worker.called()).call.cursor == "waits again"
    assert time.time() >= began + 1


@pytest.mark.full
async def test_a_timer_is_not_called_early_and_not_at_all_once_terminated(engine, worker):
    await worker.announce(seconds=0)
    at = time.time() + 1.5
    await engine.start(turn("s__dropped", kind="timer", at=at - 0.1))
    await engine.terminate("s__dropped", "Nothing waits for it.")
    await worker.announce()
    await engine.start(turn("s__kept", kind="timer", at=at))
    await engine.wake("s__kept")

    assert (await worker.called()).call.id == "s__kept"
    assert time.time() >= at - 0.001
    assert await ending(engine, "s__dropped") == "terminated"


async def test_a_workflow_starts_another_once_and_its_result_is_kept(engine, worker):
    async with puppet(engine, "w2", "tools") as tools:
        call = turn(f"{RUN}.call-1", kind="call", queue="tools")
        (await begun(engine, worker)).answer(Wait(seconds=FOR_EVER), start=(call, call))
        (await tools.called()).answer(End(result="done"))

        assert await ending(engine, call.id) == "completed"
        assert (await engine.status(call.id)).result == "done"
        assert tools.requests.empty()


async def test_a_workflow_moves_to_another_queue(engine, worker):
    async with puppet(engine, "w2", "v2") as newer:
        (await begun(engine, worker)).answer(Run(queue="v2"), cursor="moved")
        call = (await newer.called()).call
        assert (call.queue, call.cursor) == ("v2", "moved")
        assert await engine.describe(RUN) == Execution("v2", worker="w2")


async def test_workflows_wait_for_a_worker_in_the_backlog(engine, worker):
    await worker.announce(seconds=0)
    await engine.start(turn())
    await engine.start(turn("s__dropped"))
    await backlog_is(engine, 2)
    assert await engine.describe(RUN) == Execution("q")
    await engine.terminate("s__dropped", "It was stopped.")
    await backlog_is(engine, 1)

    await worker.announce()
    assert (await worker.called()).call.id == RUN
    assert await engine.backlog("q") == 0


@pytest.mark.full
async def test_a_call_is_repeated_until_it_has_an_answer_and_says_why(engine, worker):
    (await begun(engine, worker)).answer(Run(), cursor="one")
    failures = {
        "did not answer": lambda request: request.drop(),
        "HTTP 503": lambda request: request.respond(503, "a user's words"),
        "HTTP 307": lambda request: request.respond(307, header=f"Location: {worker.url}"),
        "can't read": lambda request: request.respond(200, '{"command": "a user\'s words"}'),
    }
    request = await worker.called()
    for attempt, (why, fail) in enumerate(failures.items(), 2):
        fail(request)
        request = await worker.called()
        [activity] = (await engine.describe(RUN)).activities
        assert (request.call.cursor, activity.attempt) == ("one", attempt)
        assert why in activity.last_error
        assert "words" not in activity.last_error

    request.answer(Run(), retrying=Retrying(name="step", attempt=3, last_error="Down."))
    request = await worker.called()
    assert (await engine.describe(RUN)).activities == (PendingActivity("step", "step", 3, "Down."),)
    request.answer(Run())
    await worker.called()
    assert (await engine.describe(RUN)).activities == ()


async def test_a_workflow_stays_with_its_worker_until_that_fails(engine, worker):
    request = await begun(engine, worker)
    async with puppet(engine, "w2") as other:
        for command in [Run(), Sleep(seconds=0.01)] * 3:
            request.answer(command, cursor="one")
            request = await worker.called()
        request.respond(503)
        assert (await other.called()).call == request.call


async def test_a_worker_whose_url_leads_elsewhere_is_told_and_is_called_last(engine, worker):
    async with puppet(engine, "w2") as astray:
        assert await astray.announce() is None
        astray.answers_as = "w3"
        assert await astray.announce() == "leads to another worker or site"

        for n in range(6):
            await engine.start(turn(f"s__turn-{n}"))
        requests = [await worker.called(timeout=20) for _ in range(6)]
        assert astray.requests.empty()

        requests[0].drop()
        assert (await astray.called()).call == requests[0].call


async def test_a_frozen_worker_loses_the_call_and_its_late_answer_is_ignored(engine, worker):
    frozen = await begun(engine, worker)
    async with puppet(engine, "w2") as other:
        await engine.retry_activity(RUN, "w2")
        assert (await engine.describe(RUN)).worker == "w1"
        await engine.retry_activity(RUN, "w1")
        request = await other.called(timeout=20)
        frozen.answer(End(how="failed"))
        request.answer(Run(), cursor="one")
        (await other.called()).answer(End())
        assert await ending(engine) == "completed"


async def test_a_terminated_workflow_ignores_its_last_answer(engine, worker):
    request = await begun(engine, worker)
    await engine.terminate(RUN, "It was stopped.")
    request.answer(Run(), start=(turn("s__child"),))

    assert (await begun(engine, worker, "s__later")).call.id == "s__later"
    assert await engine.describe(RUN) == Execution("q", "terminated")
    assert await engine.describe("s__child") is None


async def test_the_longest_cursor_is_kept_and_a_longer_one_fails_the_workflow(engine, worker):
    longest = "€" + "x" * (MAX_CURSOR_BYTES - 3)
    (await begun(engine, worker)).answer(Run(), cursor=longest)
    request = await worker.called()
    assert request.call.cursor == longest
    request.answer(Run(), cursor=f"{longest}x")
    assert await ending(engine) == "failed"


async def test_a_delete_takes_a_sessions_workflows_and_no_others(engine, worker):
    timer, neighbour = "agent__a__s__1__deadline-1", "agent__a__s__1__x__turn-1"
    (await begun(engine, worker)).answer(End())
    request = await begun(engine, worker, neighbour)
    await engine.start(turn(timer, at=time.time() + FOR_EVER))

    assert await engine.delete(["agent__a__s__1__turn-9"]) == 2
    assert [await engine.describe(each) for each in (RUN, timer)] == [None, None]
    request.answer(End())
    assert await ending(engine, neighbour) == "completed"
    assert await engine.delete([RUN]) == 0
    assert (await begun(engine, worker)).call.cursor is None


@pytest.mark.full
async def test_instances_hold_no_input_or_cursor_and_go_with_their_workflow(
    miniflare, cloudflare_url
):
    name = uuid4().hex

    def stored():
        files = (miniflare.folder / "state" / "workflows").rglob("*.sqlite*")
        return b"".join(file.read_bytes() for file in files)

    def instances():
        return set(re.findall(rf"{name}__turn-1-\w{{8}}-(\d)".encode(), stored()))

    async with aclosing(CloudflareEngine(cloudflare_url)) as engine, puppet(engine) as worker:
        request = await begun(engine, worker, f"{name}__turn-1")
        for _ in range(50):
            request.answer(Run(), cursor="a secret cursor")
            request = await worker.called()
        assert instances() == {b"1", b"2"}
        assert not re.search(b"secret cursor|12345678901234567890", stored())

        await engine.delete([f"{name}__turn-1"])
        await eventually(lambda: not instances())


@pytest.mark.full
async def test_a_delete_takes_more_than_a_page(engine):
    for n in range(25):
        await engine.start(turn(f"s__deadline-{n}", at=time.time() + FOR_EVER))
    assert await engine.delete(["s__turn-1"]) == 25


@pytest.mark.full
@pytest.mark.parametrize("is_described", [True, False])
async def test_a_workflow_goes_on_after_its_runtime_is_killed(
    runtime, engine, worker, is_described
):
    (await begun(engine, worker)).answer(Run(), cursor="one")
    await worker.called()
    await engine.aclose()
    runtime.restart()

    if is_described:
        await engine.describe(RUN)
    request = await worker.called(timeout=20 if is_described else 90)
    assert request.call.cursor == "one"
    request.answer(End())
    assert await ending(engine) == "completed"


@pytest.mark.full
async def test_a_wait_and_a_timer_outlast_their_runtime(runtime, engine, worker):
    (await begun(engine, worker)).answer(Wait(seconds=FOR_EVER), cursor="waits")
    await paused(engine)
    await engine.start(turn("s__timer", kind="timer", at=time.time() + 3))
    await engine.aclose()
    runtime.restart()

    await engine.wake(RUN)
    calls = [(await worker.called()).call for _ in range(2)]
    assert {call.id for call in calls} == {RUN, "s__timer"}


@pytest.mark.full
async def test_a_silent_worker_loses_the_call_in_the_end(engine, worker):
    silent = await begun(engine, worker)
    async with puppet(engine, "w2") as other:
        assert (await other.called()).call == silent.call


@pytest.mark.parametrize("url", ["http://workers.example/", "ftp://localhost/", "nowhere"])
async def test_a_worker_cant_have_the_token_sent_in_the_clear(cloudflare_url, url):
    async with aclosing(CloudflareEngine(cloudflare_url)) as engine:
        with pytest.raises(EngineUnavailableError, match="url is not valid") as raised:
            await engine.announce(Announcement(queue="q", worker="w", url=url, seconds=1))
    assert (raised.value.code, raised.value.retryable) == (ErrorCode.VALIDATION_ERROR, False)


@pytest.mark.full
async def test_an_unknown_driver_is_refused(tmp_path):
    with Miniflare(tmp_path, HELIX_DRIVER="workflows") as miniflare:
        async with aclosing(CloudflareEngine(miniflare.url("a"))) as engine:
            with pytest.raises(EngineUnavailableError, match="HELIX_DRIVER") as raised:
                await engine.start(turn())
            assert not raised.value.retryable
            assert await engine.describe(RUN) is None
