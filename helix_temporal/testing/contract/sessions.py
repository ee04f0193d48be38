"""Contract tests for creating sessions and appending to them, and for what is refused."""

from typing import Any

import pytest

from helix_temporal.core.errors import HelixError, SessionNotFoundError, StoreUnavailableError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import Message, TextPart, ThinkingPart
from helix_temporal.core.rules import run_start
from helix_temporal.core.session.records import FORMAT, RecordKind
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.stores import Backend, SessionStore
from helix_temporal.testing.contract.faults import failing
from helix_temporal.testing.contract.fixtures import Connect, Fixtures
from helix_temporal.testing.contract.scenarios import (
    ODD_STRINGS,
    ROUTE,
    contents,
    end_run,
    exchange,
    overwrite,
    refused,
    said,
    start_run,
)


class SessionContract(Fixtures):
    """An operation does all that it says, or refuses and writes nothing."""

    async def test_a_session_is_created_with_its_state_messages_and_checkpoints(
        self, store: SessionStore, connect: Connect
    ) -> None:
        messages = [*said("hi"), *exchange("c1")]
        created = await store.create_session("s", "agent", state={"n": None}, messages=messages)

        other = await connect()

        assert await other.get_session("s") == created
        assert (created.state, created.message_count) == ({"n": None}, 3)
        assert await other.get_messages("s") == messages
        assert [each.message_count for each in await other.list_checkpoints("s")] == [0, 3]

    async def test_an_id_that_is_taken_is_refused(self, store: SessionStore) -> None:
        await store.create_session("s", "agent")

        async with refused(store, "state_session_exists"):
            await store.create_session("s", "other", messages=said("hi"))

    async def test_a_create_with_anything_wrong_creates_nothing(self, store: SessionStore) -> None:
        wrong: list[dict[str, Any]] = [
            {"messages": said("fine", " ")},
            {"messages": ["text"]},
            {"state": [1]},
            {"state": {"tags": {"a"}}},
            {"app": ""},
        ]
        for arguments in wrong:
            async with refused(store, "validation_error"):
                await store.create_session("s", "agent", **arguments)

    async def test_a_missing_session_is_not_found_and_not_created(
        self, store: SessionStore
    ) -> None:
        async with refused(store, "state_session_not_found"):
            await store.append_messages("s", said("hi"))
        for read in store.get_session, store.get_messages, store.count_messages, store.list_runs:
            with pytest.raises(SessionNotFoundError):
                await read("s")

    async def test_a_message_with_no_content_is_refused_with_those_beside_it(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent")

        for empty in *said("", " \n\t"), Message(role="assistant", parts=()):
            async with refused(store, "validation_error"):
                await store.append_messages("s", [*said("large" * 2000), empty])

    async def test_a_call_needs_its_result_and_an_id_that_was_never_used(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent", messages=exchange("c1"))

        for messages in exchange("c1"), exchange("c2")[:1], exchange("c2")[1:]:
            async with refused(store, "validation_error"):
                await store.append_messages("s", messages)

    async def test_input_past_a_limit_is_refused(self, backend: Backend) -> None:
        store = SessionStore(backend, limits=InputLimits(message_bytes=10, state_bytes=10))
        async with refused(store, "validation_limit_exceeded"):
            await store.create_session("s", "agent", state={"a": "x" * 10})
        await store.create_session("s", "agent")

        async with refused(store, "validation_limit_exceeded"):
            await store.append_messages("s", said("x" * 11))

    async def test_only_the_live_run_may_append_while_it_executes(
        self, store: SessionStore
    ) -> None:
        old = await start_run(store)
        await end_run(store)
        async with refused(store, "state_run_superseded"):
            await store.append_messages("s", said("late"), fence_run_id=old.run_id)
        live = await start_run(store)

        async with refused(store, "state_run_superseded"):
            await store.append_messages("s", said("late"), fence_run_id=old.run_id)
        async with refused(store, "state_already_running"):
            await store.append_messages("s", said("unfenced"))
        assert await store.append_messages("s", said("mine"), fence_run_id=live.run_id) == 3

    async def test_a_run_that_moved_fences_out_its_old_workflow(self, store: SessionStore) -> None:
        fence = await start_run(store)
        await store.transactor.commit("s", lambda tx: run_start.move_run(tx, fence, ROUTE))

        def write(tx: Transaction) -> None:
            tx.append(Message.user("stale"))
            tx.check_fence(fence)

        async with refused(store, "state_run_superseded"):
            await store.transactor.commit("s", write)

    async def test_an_id_that_is_used_again_has_no_past(self, store: SessionStore) -> None:
        old = await start_run(store)
        await store.delete_session("s")
        assert not any((await contents(store)).values())

        live = await start_run(store)

        assert [run.id for run in await store.list_runs("s")] == [live.run_id]
        async with refused(store, "state_run_superseded"):
            await store.append_messages("s", said("late"), fence_run_id=old.run_id)

    async def test_runs_are_listed_oldest_first(self, store: SessionStore) -> None:
        fences = []
        for _ in range(11):
            fences.append(await start_run(store))
            await end_run(store)
        fences.append(await start_run(store))

        runs = await store.list_runs("s")

        assert [run.id for run in runs] == [fence.run_id for fence in fences]
        assert [run.status for run in runs] == ["completed"] * 11 + ["running"]

    async def test_any_string_is_an_id_a_name_a_text_and_a_key(self, store: SessionStore) -> None:
        for odd in ODD_STRINGS:
            reply = Message(role="assistant", parts=(TextPart(text=odd, provider={odd: odd}),))
            messages = [*said(odd, odd * 5000), *exchange(odd, odd), reply]
            state = {odd: {odd: [odd]}}

            await store.create_session(odd, odd, app=odd, state=state, messages=messages)

            assert await store.get_messages(odd) == messages
            assert (await store.get_session(odd)).state == state
            listed = await store.list_sessions(app=odd, agent=odd)
            assert [(each.id, each.app, each.agent) for each in listed] == [(odd, odd, odd)]
            async with refused(store, "validation_error", odd):
                await store.append_messages(odd, exchange(odd))

    async def test_a_large_part_is_stored_once_and_apart_from_rows_and_events(
        self, store: SessionStore
    ) -> None:
        large = "0123456789" * 100_000
        thought = ThinkingPart(text="", provider={"signature": large})
        messages = [*exchange("c1", large), *exchange("c2", large)]
        messages.append(Message(role="assistant", parts=(thought,)))
        await store.create_session("s", "agent", messages=messages)

        stored = await contents(store)
        preview = (await store.get_messages("s", previews=True))[1].parts[0]

        assert await store.get_messages("s") == messages
        assert len(stored[RecordKind.BLOB]) == 2
        assert sum(map(len, stored["rows"] + stored["events"])) < 20_000
        assert preview.ref and large.startswith(preview.text)
        assert await store.transactor.whole("s", preview) == messages[1].parts[0]

    async def test_a_record_that_is_damaged_or_too_new_is_refused(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent")

        for record, code in {
            b"\xff not JSON": "state_invalid",
            b"[]": "state_invalid",
            b"[" * 100_000: "state_invalid",
            b'{"format":%d}' % FORMAT: "state_invalid",
            b'{"format":%d}' % (FORMAT + 1): "state_format_too_new",
        }.items():
            await overwrite(store, record=record)
            async with refused(store, code):
                await store.append_messages("s", said("hi"))

    async def test_a_drivers_error_is_retryable_and_shows_no_password(
        self, backend: Backend
    ) -> None:
        with pytest.raises(HelixError) as caught:
            await failing(backend, "commit").create_session("s", "agent")

        assert isinstance(caught.value, StoreUnavailableError) and caught.value.retryable
        assert "hunter2" not in caught.value.message

    async def test_a_commit_stands_though_its_wake_up_is_lost(self, backend: Backend) -> None:
        store = failing(backend, "wake")

        await store.create_session("s", "agent", messages=said("hi"))

        assert await store.count_messages("s") == 1
