"""The reconciler goes on with its work when the store leaves one session hanging."""

from datetime import UTC, datetime, timedelta

from temporalio.service import RPCStatusCode

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel
from tests.support.starts import Starts
from tests.support.stores import needs_temporal, on
from tests.support.waiting import Gate, eventually


@needs_temporal
@on("sqlite")
async def test_a_session_that_hangs_holds_up_no_other(serve, client, temporal_address, monkeypatch):
    helix = await serve(Agent("a", model=ScriptedModel(lambda request: "hello")))
    lock, transact = Gate(), helix.store.ledger.transact

    async def transact_unless_locked(session_id, *rule, **how):
        if session_id == "locked":
            await lock.pass_through()
        return await transact(session_id, *rule, **how)

    monkeypatch.setattr(helix.store.ledger, "transact", transact_unless_locked)
    dying = await client(temporal=await Starts(RPCStatusCode.UNAVAILABLE).client(temporal_address))
    dying.store.ledger.clock = lambda: datetime.now(UTC) - timedelta(seconds=10)  # Due at once.
    locked = await dying.execute("a", "hi", session_id="locked")
    await lock.reached()

    await dying.execute("a", "hi", session_id="other")

    async def other_is_done():
        return (await helix.session("other").info()).status == "completed"

    await eventually(other_is_done)
    assert lock.arrivals == 1
    lock.open()
    assert (await locked.result()).output == "hello"
