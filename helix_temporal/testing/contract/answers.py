"""Contract tests for answers to waiting calls, and for replacing a timeout with an answer."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial

import pytest

from helix_temporal.core.rules import run_end
from helix_temporal.core.session.events import RunStopped
from helix_temporal.core.session.head import Answer, SessionStatus
from helix_temporal.core.session.records import RunStatus
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.stores import SessionStore
from helix_temporal.testing.contract.fixtures import Connect, Fixtures
from helix_temporal.testing.contract.scenarios import (
    end_run,
    overtaken,
    race,
    refused,
    set_clock,
    start_run,
    unchanged,
)
from helix_temporal.testing.contract.waiting_calls import (
    SERVER_CALL,
    answer,
    pause,
    results,
    time_out,
)

STALE_WRITES: dict[str, Callable[[SessionStore], Awaitable[object]]] = {
    "a checkpoint": lambda store: store.create_checkpoint("s"),
    "a late answer": lambda store: store.record_late_answer("s", "earlier", result="late"),
    "the last answer": lambda store: answer(store, "b"),
    "the last timeout": lambda store: time_out(store, "b"),
    "a new message": start_run,
}


def stop(tx: Transaction, status: RunStatus) -> None:
    """Mark the live run as stopped but leave its step open, which a real stop never does."""
    tx.update_run(status=status)
    run_end.end_run(tx, SessionStatus.INTERRUPTED, RunStopped(status=status))


def replacer(store: SessionStore, at: datetime) -> Callable[..., Awaitable[bool]]:
    """A function of a call id, which replaces its timeout of time `at` with the result "x"."""
    return partial(store.replace_pending_answer, "s", expect_submitted_at=at, result="x")


class AnswerContract(Fixtures):
    """Each waiting call gets one result, and the last of them resumes one run."""

    async def test_racing_answers_each_land_once_and_resume_one_run(
        self, rivals: list[SessionStore]
    ) -> None:
        calls = [f"c{n}" for n in range(6)]
        await pause(rivals[0], *calls)
        tries = [(call, str(n), store) for call in calls for n, store in enumerate(rivals)]

        statuses, losers = await race(answer(store, call, text) for call, text, store in tries)

        assert (losers, set(statuses)) == ([], {"accepted", "already_completed"})
        accepted = [t[:2] for t, s in zip(tries, statuses, strict=True) if s == "accepted"]
        assert list((await results(rivals[0])).items()) == accepted
        runs = await rivals[0].list_runs("s")
        assert [run.status for run in runs] == ["suspended_client_tool", "running"]

    @pytest.mark.parametrize("first", ["answer", "timeout"])
    async def test_an_answer_and_a_timeout_drafted_together_tell_the_model_once(
        self, store: SessionStore, first: str
    ) -> None:
        await pause(store, "a")

        if first == "answer":
            await time_out(overtaken(store, lambda: answer(store, "a")), "a")
        else:
            await answer(overtaken(store, lambda: time_out(store, "a")), "a")

        late = [each.result.text for each in await store.list_late_answers("s")]
        told = ({"a": "real"}, []) if first == "answer" else ({"a": "timeout"}, ["real"])
        assert (await results(store), late) == told
        assert len(await store.list_runs("s")) == 2

    async def test_a_clone_of_a_paused_session_waits_for_answers_of_its_own(
        self, store: SessionStore
    ) -> None:
        await pause(store, "a", "b")
        large = "x" * 100_000
        await answer(store, "a", large)
        [original] = (await store.get_session("s")).pending
        now = set_clock(store, minutes=1)

        copy = await store.clone_session("s", "copy")

        [pending] = copy.pending
        assert (copy.status, pending.call_id) == ("paused", "b")
        assert original.deadline != pending.deadline == now + timedelta(hours=1)
        assert await answer(store, "b", "here") == "accepted"
        await store.delete_session("s")
        async with refused(store, "validation_error", "copy"):
            await store.replace_pending_answer("copy", "b", expect_submitted_at=now, result=1)
        assert await answer(store, "b", "there", "copy") == "accepted"
        assert await results(store, "copy") == {"a": large, "b": "there"}
        assert [run.status for run in await store.list_runs("copy")] == ["running"]

    async def test_a_clone_knows_a_call_of_its_open_step_that_was_answered_before_it(
        self, store: SessionStore
    ) -> None:
        await pause(store, "a", "b")
        await answer(store, "a")
        await store.clone_session("s", "copy")
        await answer(store, "b", session_id="copy")

        async with unchanged(store, "copy"):
            for call_id in "ba":
                assert await answer(store, call_id, session_id="copy") == "already_completed"

    async def test_a_replace_swaps_the_timeout_and_moves_no_version(
        self, store: SessionStore
    ) -> None:
        await pause(store, "a", "b")
        at = await time_out(store, "a")
        before, checkpoints = await store.get_session("s"), await store.list_checkpoints("s")
        assert await store.get_pending_answer("s", "a") == Answer(submitted_at=at, timed_out=True)
        now = set_clock(store, at, seconds=5)

        assert await store.replace_pending_answer("s", "a", expect_submitted_at=at, result="swap")

        swapped = Answer(submitted_at=now, replaced_timeout_at=at)
        assert await store.get_pending_answer("s", "a") == swapped
        assert (await store.get_session("s")).version == before.version
        assert await store.list_checkpoints("s") == checkpoints
        await answer(store, "b")
        assert await results(store) == {"a": "swap", "b": "real"}

    async def test_a_replace_is_false_unless_that_very_timeout_is_the_answer(
        self, store: SessionStore
    ) -> None:
        at = set_clock(store)
        await pause(store, "expired", "replaced", "answered", "waiting")
        await time_out(store, "expired", "replaced")
        await answer(store, "answered")
        replace = replacer(store, at)
        assert await replace("replaced")

        async with unchanged(store):
            assert not await replace("expired", expect_submitted_at=at + timedelta(microseconds=1))
            for call_id in ("replaced", "answered", "waiting", "unknown"):
                assert not await replace(call_id)
        await answer(store, "waiting")
        async with unchanged(store):
            assert not await replace("expired")

    async def test_a_replace_of_the_wrong_kind_or_type_is_refused(
        self, store: SessionStore
    ) -> None:
        await pause(store, "a", "b")
        at = await time_out(store, "a")

        async with refused(store, "validation_error"):
            await store.replace_pending_answer("s", "a", expect_submitted_at=at, approved=True)
        async with refused(store, "validation_error"):
            await store.replace_pending_answer("s", "a", expect_submitted_at=at, result=5)

    async def test_a_fenced_replace_lands_only_while_its_run_is_live(
        self, store: SessionStore
    ) -> None:
        earlier = await start_run(store)
        await end_run(store)
        live = await pause(store, "a", "b", SERVER_CALL)
        at = await time_out(store, "a", "b")
        replace = replacer(store, at)

        async with refused(store, "state_run_superseded"):
            await replace("a", fence_run_id=earlier.run_id)
        assert await replace("a", fence_run_id=live.run_id, refuse_if_stopped=True)
        await store.transactor.commit("s", partial(stop, status=RunStatus.INTERRUPTED))
        async with refused(store, "state_run_superseded"):
            await replace("b", fence_run_id=live.run_id)

    @pytest.mark.parametrize("status", [RunStatus.INTERRUPTED, RunStatus.CANCELLED])
    async def test_a_replace_can_refuse_a_stopped_run(
        self, store: SessionStore, status: RunStatus
    ) -> None:
        await pause(store, "a", SERVER_CALL)
        at = await time_out(store, "a")
        await store.transactor.commit("s", partial(stop, status=status))
        replace = replacer(store, at)

        async with refused(store, "state_commit_stopped"):
            await replace("a", refuse_if_stopped=True)
        assert await replace("a")

    async def test_of_racing_replaces_one_wins(self, rivals: list[SessionStore]) -> None:
        await pause(rivals[0], "a", "b")
        at = await time_out(rivals[0], "a")

        won, losers = await race(
            store.replace_pending_answer("s", "a", expect_submitted_at=at, result=str(n))
            for n, store in enumerate(rivals)
        )

        await answer(rivals[0], "b")
        assert (won.count(True), losers) == (1, [])
        assert (await results(rivals[0]))["a"] == str(won.index(True))

    @pytest.mark.parametrize("write", STALE_WRITES)
    async def test_a_write_drafted_before_a_replace_does_not_undo_it(
        self, store: SessionStore, connect: Connect, write: str
    ) -> None:
        await pause(store, "a", "b")
        at, other = await time_out(store, "a"), await connect()

        async def replace() -> None:
            assert await replacer(other, at)("a")

        await STALE_WRITES[write](overtaken(store, replace))

        await answer(store, "b")
        marker = await store.get_marker("s", "a")
        assert (await results(store))["a"] == "x"
        assert marker and not marker.timed_out

    async def test_a_replace_drafted_before_its_timeout_is_consumed_is_false(
        self, store: SessionStore
    ) -> None:
        await pause(store, "a", "b")
        at = await time_out(store, "a")
        slow = overtaken(store, lambda: answer(store, "b"))

        assert not await replacer(slow, at)("a")

        assert await results(store) == {"a": "timeout", "b": "real"}
