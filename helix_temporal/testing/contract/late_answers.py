"""Contract tests for late answers: those that come after the model was told of a timeout."""

import pytest

from helix_temporal.core.errors import LateAnswerDeliveryConflictError
from helix_temporal.core.messages import Message
from helix_temporal.core.rules import append_messages, late_answers, rewind
from helix_temporal.core.session.records import RecordKind
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.stores import SessionStore
from helix_temporal.testing.contract.fixtures import RIVALS, Connect, Fixtures
from helix_temporal.testing.contract.scenarios import (
    ODD_STRINGS,
    contents,
    end_run,
    overtaken,
    race,
    refused,
    said,
    set_clock,
    start_run,
    unchanged,
)
from helix_temporal.testing.contract.waiting_calls import answer, timed_out_turn

NOTICE = Message.user("It came late.", hidden=True)


async def answered_late(store: SessionStore, *call_ids: str) -> None:
    """Leave session "s" idle, with an undelivered late answer for each call."""
    await timed_out_turn(store, *call_ids)
    for call_id in call_ids:
        assert await answer(store, call_id) == "late_answer_after_timeout"


async def undelivered(store: SessionStore, session_id: str = "s") -> list[str]:
    """The call ids of the undelivered late answers, in listed order."""
    return [each.call_id for each in await store.list_undelivered_late_answers(session_id)]


async def notice_indexes(store: SessionStore) -> dict[str, int | None]:
    """The index of each late answer's notice, by call id."""
    return {each.call_id: each.notice_index for each in await store.list_late_answers("s")}


async def notices(store: SessionStore, session_id: str = "s") -> list[int]:
    """The indexes of the hidden messages, which are the notices."""
    return [n for n, message in enumerate(await store.get_messages(session_id)) if message.hidden]


class LateAnswerContract(Fixtures):
    """A late answer is never lost, and never applied twice."""

    async def test_a_call_keeps_its_first_late_answer_whole(self, store: SessionStore) -> None:
        await timed_out_turn(store, "a")
        now, large = set_clock(store), "x" * 100_000

        assert await store.record_late_answer("s", "a", result=large)

        async with unchanged(store):
            assert not await store.record_late_answer("s", "a", result="second")
            assert await answer(store, "a") == "already_completed"
        [kept] = await store.list_undelivered_late_answers("s")
        assert (kept.call_id, kept.kind, kept.at, kept.result.text) == ("a", "client", now, large)

    async def test_of_racing_late_answers_one_is_kept(self, rivals: list[SessionStore]) -> None:
        await timed_out_turn(rivals[0], *"abc")

        for call_id in "abc":
            won, losers = await race(
                store.record_late_answer("s", call_id, result=str(n))
                for n, store in enumerate(rivals)
            )

            kept = (await rivals[0].list_late_answers("s"))[-1]
            assert (won.count(True), losers) == (1, [])
            assert (kept.call_id, kept.result.text) == (call_id, str(won.index(True)))

    async def test_late_answers_are_listed_by_time_and_then_call_id(
        self, store: SessionStore
    ) -> None:
        await timed_out_turn(store, "last", *ODD_STRINGS, "zeroth")
        start = store.transactor.clock()

        for seconds, call_ids in ((2, ["last"]), (1, ODD_STRINGS), (0, ["zeroth"])):
            set_clock(store, start, seconds=seconds)
            for call_id in call_ids:
                assert await store.record_late_answer("s", call_id, result="late")

        assert await undelivered(store) == ["zeroth", *sorted(ODD_STRINGS), "last"]

    async def test_a_missing_session_lists_no_late_answers_and_takes_none(
        self, store: SessionStore
    ) -> None:
        assert await undelivered(store) == []
        async with refused(store, "state_session_not_found"):
            await store.record_late_answer("s", "a", result="late")

    async def test_an_append_delivers_the_late_answers_that_it_names(
        self, store: SessionStore
    ) -> None:
        await answered_late(store, *"abc")

        count = await store.append_messages(
            "s", [NOTICE, *said("hi"), NOTICE], deliver_late_answers=[("c", 0), ("a", 2)]
        )

        assert (count, await undelivered(store)) == (8, ["b"])
        assert await notice_indexes(store) == {"a": 7, "b": None, "c": 5}
        await start_run(store)
        assert await notice_indexes(store) == {"a": 7, "b": 8, "c": 5}
        assert await notices(store) == [5, 7, 8]

    async def test_a_notices_index_allows_for_a_writer_who_came_in_between(
        self, store: SessionStore, connect: Connect
    ) -> None:
        await answered_late(store, "a")
        other = await connect()
        slow = overtaken(store, lambda: other.append_messages("s", said("one", "two")))

        await slow.append_messages("s", [*said("hi"), NOTICE], deliver_late_answers=[("a", 1)])

        assert (await notice_indexes(store), await notices(store)) == ({"a": 6}, [6])

    async def test_a_notices_index_allows_for_a_rewind_in_the_same_commit(
        self, store: SessionStore
    ) -> None:
        await answered_late(store, "a")
        await store.append_messages("s", [*said(*"xy"), NOTICE], deliver_late_answers=[("a", 2)])

        def rewind_and_deliver(tx: Transaction) -> None:
            rewind.truncate(tx, 4)
            late_answers.mark_delivered(
                tx, [("a", 0)], append_messages.append_messages(tx, [NOTICE])
            )

        await store.transactor.commit("s", rewind_and_deliver)

        assert (await notice_indexes(store), await notices(store)) == ({"a": 4}, [4])

    async def test_a_delivery_that_points_at_no_new_row_is_refused(
        self, store: SessionStore
    ) -> None:
        await answered_late(store, "a", "b")

        for rows, offset in (([NOTICE], 1), ([NOTICE], -1), ([], 0)):
            async with refused(store, "validation_error"):
                await store.append_messages(
                    "s", rows, deliver_late_answers=[("a", 0), ("b", offset)]
                )

    @pytest.mark.parametrize("call_id", ["unknown", "delivered", "twice"])
    async def test_a_delivery_of_what_is_not_left_to_deliver_is_a_conflict(
        self, store: SessionStore, call_id: str
    ) -> None:
        await answered_late(store, "delivered", "twice")
        await store.append_messages("s", [NOTICE], deliver_late_answers=[("delivered", 0)])

        async with unchanged(store):
            with pytest.raises(LateAnswerDeliveryConflictError) as refusal:
                await store.append_messages(
                    "s", [NOTICE, NOTICE], deliver_late_answers=[("twice", 0), (call_id, 1)]
                )

        assert (refusal.value.code, refusal.value.retryable) == ("state_concurrency_conflict", True)

    async def test_of_racing_deliveries_one_writes_the_notice(
        self, rivals: list[SessionStore]
    ) -> None:
        await answered_late(rivals[0], "a")

        counts, losers = await race(
            store.append_messages("s", [NOTICE], deliver_late_answers=[("a", 0)])
            for store in rivals
        )

        assert (counts, losers) == ([4], ["state_concurrency_conflict"] * (RIVALS - 1))
        assert await notices(rivals[0]) == [3]

    async def test_a_start_that_is_sent_twice_is_one_whatever_is_left_to_deliver(
        self, store: SessionStore
    ) -> None:
        await timed_out_turn(store, "a", "b")
        await answer(store, "a")
        first = await start_run(store, key="once")
        await answer(store, "b")

        async with unchanged(store):
            assert await start_run(store, key="once") == first

        assert await notice_indexes(store) == {"a": 4, "b": None}
        assert (await notices(store), await store.count_messages("s")) == ([4], 6)

    async def test_a_start_delivers_a_late_answer_that_came_while_it_was_drafted(
        self, store: SessionStore
    ) -> None:
        await timed_out_turn(store, "a")

        await start_run(overtaken(store, lambda: answer(store, "a", "<late>")))

        *_, notice, message = await store.get_messages("s")
        assert (notice.role, notice.hidden, message.text) == ("user", True, "go")
        assert notice.text.endswith("<late>")

    async def test_a_late_approval_is_only_a_notice(self, store: SessionStore) -> None:
        await timed_out_turn(store, "a", kind="approval")
        async with refused(store, "validation_error"):
            await store.record_late_answer("s", "a", result="a result")

        assert await store.record_late_answer("s", "a", approved=True)

        assert (await store.get_session("s")).status == "completed"
        await start_run(store)
        assert "did not run" in (await store.get_messages("s"))[3].text
        assert (await store.transactor.load("s")).head.calls == ()

    async def test_a_truncate_that_takes_a_notice_out_reopens_its_record(
        self, store: SessionStore
    ) -> None:
        await answered_late(store, "a", "b")
        await start_run(store)
        await end_run(store)
        assert await notice_indexes(store) == {"a": 4, "b": 5}

        await store.truncate_messages("s", 5)

        assert await undelivered(store) == ["b"]
        await store.append_messages("s", said("where the notice was"))
        assert await undelivered(store) == ["b"]
        await start_run(store)
        assert (await notice_indexes(store), await notices(store)) == ({"a": 4, "b": 6}, [4, 6])

    async def test_a_record_is_not_listed_while_its_call_is_out_of_the_history(
        self, store: SessionStore
    ) -> None:
        await answered_late(store, "a")
        with_call = await store.create_checkpoint("s")
        await store.append_messages("s", [NOTICE], deliver_late_answers=[("a", 0)])

        await store.truncate_messages("s", 1)

        assert await store.list_late_answers("s") == []
        await start_run(store)
        await end_run(store)
        assert await notices(store) == []
        await store.transactor.commit("s", lambda tx: rewind.restore(tx, with_call.head))
        assert await undelivered(store) == ["a"]
        await start_run(store)
        assert await notices(store) == [3]

    async def test_a_clone_starts_with_no_late_answers(self, store: SessionStore) -> None:
        await answered_late(store, "a", "b")
        await store.append_messages("s", [NOTICE], deliver_late_answers=[("a", 0)])

        await store.clone_session("s", "copy")

        assert (await contents(store, "copy"))[RecordKind.LATE] == {}
        await start_run(store, "copy")
        assert (await undelivered(store, "copy"), await notices(store, "copy")) == ([], [4])
        assert await undelivered(store) == ["b"]

    async def test_late_answers_and_markers_go_with_their_session(
        self, store: SessionStore
    ) -> None:
        nothing = await contents(store)
        await answered_late(store, "a")

        await store.delete_session("s")

        assert await contents(store) == nothing
        await answered_late(store, "a")
