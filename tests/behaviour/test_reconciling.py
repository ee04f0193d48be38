"""The reconciler goes on when the store leaves a session hanging, or Temporal fails over."""

from datetime import UTC, datetime, timedelta

from temporalio.api.common.v1 import GrpcStatus
from temporalio.api.errordetails.v1 import NamespaceNotActiveFailure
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
    lock, transact = Gate(), helix.store.transactor.transact

    async def transact_unless_locked(session_id, *rule, **how):
        if session_id == "locked":
            await lock.pass_through()
        return await transact(session_id, *rule, **how)

    monkeypatch.setattr(helix.store.transactor, "transact", transact_unless_locked)
    dying = await client(temporal=await Starts(RPCStatusCode.UNAVAILABLE).client(temporal_address))
    dying.store.transactor.clock = lambda: datetime.now(UTC) - timedelta(seconds=10)  # Due at once.
    locked = await dying.execute("a", "hi", session_id="locked")
    await lock.reached()

    await dying.execute("a", "hi", session_id="other")

    async def other_is_done():
        return (await helix.session("other").info()).status == "completed"

    await eventually(other_is_done)
    assert lock.arrivals == 1
    lock.open()
    assert (await locked.result()).output == "hello"


@on("sqlite")
async def test_a_run_that_is_owed_outlasts_a_namespace_s_failover(serve, temporal_address, caplog):
    starts = Starts(RPCStatusCode.UNAVAILABLE)
    temporal = await starts.client(temporal_address)
    helix = await serve(Agent("a", model=ScriptedModel("hello")), temporal=temporal)
    run = await helix.execute("a", "hi")
    (status := GrpcStatus()).details.add().Pack(NamespaceNotActiveFailure())

    starts.status, starts.details = RPCStatusCode.FAILED_PRECONDITION, status.SerializeToString()
    await eventually(lambda: "Can't look after a run" in caplog.text)
    starts.status = None

    assert (await run.result()).output == "hello"
