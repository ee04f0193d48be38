"""Contract tests for writers that race one another on several connections."""

from collections.abc import Awaitable, Callable

import pytest

from helix_temporal.core.errors import RunSupersededError
from helix_temporal.stores import SessionStore
from helix_temporal.testing.contract.fixtures import RIVALS, Fixtures
from helix_temporal.testing.contract.scenarios import end_run, overtaken, race, said, start_run


class RaceContract(Fixtures):
    """The store picks one winner, and loses no write."""

    async def test_of_racing_creates_one_wins_and_only_its_content_is_stored(
        self, rivals: list[SessionStore]
    ) -> None:
        for session_id in "abcde":
            [winner], losers = await race(
                rival.create_session(session_id, str(n), state={"by": n}, messages=said(n))
                for n, rival in enumerate(rivals)
            )

            assert losers == ["state_session_exists"] * (RIVALS - 1)
            assert await rivals[0].get_session(session_id) == winner
            assert await rivals[0].get_messages(session_id) == said(winner.agent)

    async def test_of_racing_starts_one_gets_the_session(self, rivals: list[SessionStore]) -> None:
        for turn in range(1, 6):
            [fence], losers = await race(start_run(rival) for rival in rivals)

            assert losers == ["state_already_running"] * (RIVALS - 1)
            assert (await rivals[0].transactor.load("s")).is_live(fence)
            assert await rivals[0].count_messages("s") == turn
            await end_run(rivals[0])

    async def test_racing_appends_all_land_once_and_in_one_piece(
        self, rivals: list[SessionStore]
    ) -> None:
        await rivals[0].create_session("s", "agent")
        batches = [said(f"{n} first", f"{n} second") for n in range(40)]

        counts, losers = await race(
            rivals[n % RIVALS].append_messages("s", batch) for n, batch in enumerate(batches)
        )

        messages = await rivals[0].get_messages("s")
        assert (losers, len(messages)) == ([], 80)
        assert [messages[count - 2 : count] for count in counts] == batches

    async def test_racing_swaps_of_a_value_have_one_winner(
        self, rivals: list[SessionStore]
    ) -> None:
        backends, expected = [rival.transactor.backend for rival in rivals], None
        for lap in range(5):
            values = [b"%d.%d" % (lap, n) for n in range(RIVALS)]

            won, _ = await race(
                backend.swap_value("v", expected, value)
                for backend, value in zip(backends, values, strict=True)
            )

            assert won.count(True) == 1
            expected = values[won.index(True)]
            assert await backends[0].get_value("v") == expected

    @pytest.mark.parametrize("overtake", [end_run, lambda store: store.delete_session("s")])
    async def test_a_write_drafted_under_a_fence_that_falls_before_it_lands_is_refused(
        self, store: SessionStore, overtake: Callable[[SessionStore], Awaitable[None]]
    ) -> None:
        fence = await start_run(store)

        async def replace_run() -> None:
            await overtake(store)
            await start_run(store)

        slow = overtaken(store, replace_run)
        with pytest.raises(RunSupersededError):
            await slow.append_messages("s", said("stale"), fence_run_id=fence.run_id)

        assert {message.text for message in await store.get_messages("s")} == {"go"}
