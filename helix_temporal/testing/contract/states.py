"""Contract tests for a session's state, which is stored as a chain of patches."""

from typing import Any

import pytest

from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.serialization import to_json
from helix_temporal.core.session.records import Log
from helix_temporal.core.transaction.commit import StateChange, Transaction
from helix_temporal.stores import SessionStore
from helix_temporal.testing.contract.fixtures import Fixtures
from helix_temporal.testing.contract.scenarios import ODD_STRINGS, contents, overwrite


async def _change(store: SessionStore, *states: dict[str, Any]) -> None:
    old = (await store.get_session("s")).state

    def apply(tx: Transaction) -> None:
        for change in map(StateChange.between, [old, *states], states):
            tx.change_state(change)
        tx.checkpoint("manual")

    await store.transactor.commit("s", apply)


class StateContract(Fixtures):
    """Every state reads back exactly, and costs what changed."""

    async def test_each_checkpoint_keeps_the_exact_state_of_its_moment(
        self, store: SessionStore
    ) -> None:
        # Without the padding, the whole state would be cheaper than a patch and stored instead.
        padding = {"padding": "x" * 10_000}
        states: list[dict[str, Any]] = [
            padding | {"a": 1, "b": [1, None]},
            padding | {"a": True, "b": [1.0, None]},
            padding | {"b": [2**70], "a": None},
            padding | dict.fromkeys(ODD_STRINGS, 1),
            padding | {odd: odd for odd in ODD_STRINGS},
            {},
        ]
        await store.create_session("s", "agent", state=states[0])
        for state in states[1:]:
            await _change(store, state)

        session = await store.transactor.load("s")
        kept = [
            await store.transactor.state(session.id, checkpoint.head.state)
            for checkpoint in await store.list_checkpoints("s")
        ]

        assert to_json(kept) == to_json(states)

    async def test_a_thousand_changes_to_a_large_state_store_about_the_changes(
        self, store: SessionStore
    ) -> None:
        notes = {"notes": ["x" * 10_000] * 10}
        states = [notes | {"count": n, f"a{n}": n, f"b{n}": n} for n in range(1001)]
        await store.create_session("s", "agent", state=states[0])

        for first in range(1, 1001, 50):
            await _change(store, *states[first : first + 50])

        stored = await contents(store)
        assert (await store.get_session("s")).state == states[-1]
        # A copy for each change would be 100 MB.
        assert sum(len(entry) for log in Log for entry in stored[log]) < 1_500_000
        assert len(stored["record"].record) < 2000

    async def test_a_damaged_state_is_an_error_and_never_a_guess(self, store: SessionStore) -> None:
        await store.create_session("s", "agent", state={"padding": "x" * 1000})
        await _change(store, {"padding": "x" * 1000, "n": 1})

        for damage in b"junk", b"{}", b'{"patch":[{"op":"remove","path":"/missing"}]}':
            await overwrite(store, entries=[("states", 1, damage)])
            with pytest.raises(InvalidStoredStateError):
                await store.get_session("s")
