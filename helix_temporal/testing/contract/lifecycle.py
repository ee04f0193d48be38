"""Contract tests for truncating, checkpoints, cloning, deleting and retention."""

from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from helix_temporal.client.files import SessionFiles
from helix_temporal.core.errors import HelixError
from helix_temporal.core.messages import Message
from helix_temporal.core.transaction.commit import StateChange, Transaction
from helix_temporal.stores import SessionStore, keys
from helix_temporal.testing.contract.fixtures import Connect, Fixtures
from helix_temporal.testing.contract.scenarios import (
    contents,
    end_run,
    exchange,
    load_history,
    race,
    refused,
    said,
    start_run,
)

LARGE = "x" * 100_000


async def three_turns(store: SessionStore) -> None:
    """Session "s" with two messages a turn, and the turn's number as its state."""
    await store.create_session("s", "agent", state={"turn": 0})
    for turn in (1, 2, 3):
        run = await start_run(store)
        change = StateChange.between({"turn": turn - 1}, {"turn": turn})
        await store.transactor.commit("s", partial(Transaction.change_state, change=change))
        reply = Message.assistant(f"{turn}{LARGE}")
        await store.append_messages("s", [reply], fence_run_id=run.run_id)
        await end_run(store)


async def counts(store: SessionStore, session_id: str) -> list[int]:
    """The message count of each live checkpoint."""
    return [checkpoint.message_count for checkpoint in await store.list_checkpoints(session_id)]


class LifecycleContract(Fixtures):
    """A history can be cut, copied and removed, and every count follows."""

    async def test_counts_are_live_everywhere_after_a_truncate(self, store: SessionStore) -> None:
        await three_turns(store)
        before = await store.get_session("s")

        await store.truncate_messages("s", 3)

        after = await store.get_session("s")
        assert (after.message_count, after.status) == (3, "interrupted")
        assert (after.version, after.state) == (before.version + 1, before.state)
        assert await store.count_messages("s") == len(await store.get_messages("s")) == 3
        assert [listed.message_count for listed in await store.list_sessions()] == [3]
        assert (await store.create_checkpoint("s")).message_count == 3
        assert await counts(store, "s") == [0, 2, 3]

    async def test_appends_follow_the_cut(self, store: SessionStore) -> None:
        await store.create_session("s", "agent", messages=said(*"abcd"))
        await load_history(store)

        await store.truncate_messages("s", 1)

        assert await store.append_messages("s", said(*"xyz")) == 4
        assert await store.get_messages("s", offset=1, limit=2) == said(*"xy")
        assert await load_history(store) == said(*"axyz")

    async def test_a_cut_that_makes_no_sense_is_refused(self, store: SessionStore) -> None:
        await store.create_session("s", "agent", messages=[*said("a"), *exchange("c")])

        for count in (-1, 4, 2):
            async with refused(store, "validation_error"):
                await store.truncate_messages("s", count)
        with pytest.raises(HelixError, match="nearest valid ones are at 1 and 3"):
            await store.clone_session("s", "copy", message_count=2)
        await start_run(store)
        async with refused(store, "state_already_running"):
            await store.truncate_messages("s", 0)

    async def test_a_truncate_racing_appends_leaves_a_true_count(self, connect: Connect) -> None:
        one, two = await connect(), await connect()
        await one.create_session("s", "agent", messages=said(*range(10)))

        async def append(n: int) -> None:
            await two.append_messages("s", said(f"late {n}"))

        await race(f for n in range(10) for f in (one.truncate_messages("s", 9 - n), append(n)))

        assert await two.count_messages("s") == len(await one.get_messages("s")) < 20

    async def test_a_checkpoint_is_found_only_in_its_own_session(self, store: SessionStore) -> None:
        await three_turns(store)
        await store.create_session("other", "agent")
        last = (await store.list_checkpoints("s"))[-1]
        await store.truncate_messages("s", 0)

        assert await store.get_checkpoint("s", last.id) == last
        async with refused(store, "state_checkpoint_foreign"):
            await store.get_checkpoint("other", last.id)
        for missing in ("nonsense", f"{last.id}9"):
            async with refused(store, "state_checkpoint_not_found"):
                await store.clone_session("s", "copy", checkpoint_id=missing)

    async def test_a_clone_has_the_messages_and_state_of_its_moment(
        self, store: SessionStore
    ) -> None:
        await three_turns(store)
        messages, checkpoints = await store.get_messages("s"), await store.list_checkpoints("s")

        clones = [
            await store.clone_session("s", "whole"),
            await store.clone_session("s", "first", checkpoint_id=checkpoints[1].id),
            await store.clone_session("s", "second", message_count=4),
            await store.clone_session("s", "mid", message_count=3),
            await store.clone_session("second", "nested", message_count=2),
        ]

        assert [(c.message_count, c.state["turn"], c.status) for c in clones] == [
            *((6, 3, "completed"), (2, 1, "completed"), (4, 2, "completed")),
            *((3, 1, "interrupted"), (2, 1, "completed")),
        ]
        for clone in clones:
            assert await store.get_messages(clone.id) == messages[: clone.message_count]
            assert (await counts(store, clone.id))[-1] == clone.message_count
            assert await store.list_runs(clone.id) == []

    async def test_neither_side_of_a_clone_sees_the_other_change(self, store: SessionStore) -> None:
        await store.create_session("s", "agent", messages=said(*"abc"))
        await store.truncate_messages("s", 1)
        await store.append_messages("s", exchange("c", LARGE))
        await store.clone_session("s", "copy")

        await store.append_messages("copy", said("only here"))
        assert await store.count_messages("s") == 3
        await store.delete_session("s")

        expected = [*said("a"), *exchange("c", LARGE), *said("only here")]
        assert await store.get_messages("copy") == expected
        async with refused(store, "validation_error", "copy"):
            await store.append_messages("copy", exchange("c"))

    async def test_of_racing_clones_to_one_id_one_wins(self, rivals: list[SessionStore]) -> None:
        stores = rivals[:3]
        await stores[0].create_session("s", "agent", messages=said(*"abc"))

        [winner], losers = await race(
            store.clone_session("s", "copy", message_count=n) for n, store in enumerate(stores, 1)
        )

        assert losers == ["state_session_exists"] * 2
        assert await stores[0].get_messages("copy") == said(*"abc")[: winner.message_count]

    async def test_a_clone_keeps_its_owner_and_listings_tell_owners_apart(
        self, store: SessionStore
    ) -> None:
        for n, owner in enumerate(["ada", "ada\t2", None]):
            await store.create_session(f"s{n}", "agent", messages=said(f" Hello\n{n}"), owner=owner)
        await store.clone_session("s0", "copy")

        async def listed(**query: Any) -> set[str]:
            return {session.id for session in await store.list_sessions(**query)}

        assert await listed(owner="ada", status="interrupted") == {"copy"}
        assert await listed(owner="ada") == await listed(search="hello 0") == {"s0", "copy"}
        assert await listed(owner="ada\t2") == {"s1"}

    async def test_delete_frees_everything(self, store: SessionStore) -> None:
        nothing = await contents(store)
        await three_turns(store)
        await start_run(store)
        deltas = keys.deltas_key(await store.transactor.load("s"))
        await store.transactor.stream.append_deltas(deltas, 1, 0, [b"delta"])

        assert [await store.delete_session("s") for _ in range(2)] == [True, False]

        assert await contents(store) == nothing
        assert await store.transactor.stream.read_deltas(deltas, 1, 0) == []
        assert await store.list_sessions() == []
        assert await store.transactor.backend.list_due("default", 2**53, 10) == []

    async def test_retention_deletes_what_is_old_and_idle(self, store: SessionStore) -> None:
        clock = store.transactor.clock
        store.transactor.clock = lambda: clock() - timedelta(days=10)
        for session_id in ("old", "revived"):
            await store.create_session(session_id, "agent")
        await store.create_session("elsewhere", "agent", app="other")
        await start_run(store, "running")
        store.transactor.clock = clock
        await store.create_session("new", "agent")
        await store.append_messages("revived", said("hi"))

        assert await store.delete_sessions(older_than=timedelta(days=11)) == 0
        assert await store.delete_sessions(older_than=timedelta(days=9), app="default") == 1

        kept = {session.id for session in await store.list_sessions()}
        assert kept == {"revived", "elsewhere", "running", "new"}

    async def test_deleting_a_session_frees_its_files_and_harms_no_clone(
        self, store: SessionStore, tmp_path: Path
    ) -> None:
        files = {"empty": b"", "binary": bytes(range(256)) * 4096}
        files |= {f"note-{n}": b"%d" % n for n in range(600)}
        (tmp_path / "seed").mkdir()
        for name, data in files.items():
            (tmp_path / "seed" / name).write_bytes(data)
        nothing = await contents(store)
        await store.create_session("s", "agent", workspace=tmp_path / "seed")
        await store.clone_session("s", "copy")

        await store.delete_session("s")

        assert await contents(store) == nothing
        await SessionFiles(store, "copy").export(tmp_path / "out")
        assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == files
