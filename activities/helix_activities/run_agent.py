"""A whole turn of an agent, as one step of an application's own workflow."""

import asyncio
from contextlib import aclosing, suppress

from helix_activities.runtime.worker_context import Host
from helix_temporal.client.send import send
from helix_temporal.core import ids
from helix_temporal.core.activity_payloads import AgentInput, AgentResult
from helix_temporal.core.input_limits import MIB
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import ranges
from helix_temporal.core.session.records import RunRecord, RunStatus, SessionRecord
from helix_temporal.stores import keys
from helix_temporal.stores.queries.event_feed import changes

ATTENDANCE = 5.0
"""Seconds for which one attempt holds its slot, which the turn itself may need."""
LARGEST_OUTPUT = MIB // 4


async def run_agent(host: Host, request: AgentInput) -> AgentResult | SessionRecord:
    """Start the turn if need be. Gives how it ended, or its session if it is still going on."""
    link, session_id = host.link, request.session_id
    first = await send(
        link, session_id, request.agent, request.message, key=request.idempotency_key
    )
    ledger = host.store.ledger
    session = await ledger.load(session_id)
    with suppress(TimeoutError):
        async with (
            asyncio.timeout(ATTENDANCE),
            aclosing(changes(ledger, session, keys.status_topic(session_id))) as records,
        ):
            async for session in records:
                if run := await _last_run(host, session, first.id):
                    return await _result(host, session_id, run)
                if not session.is_executing:
                    break
    return session


async def _last_run(host: Host, session: SessionRecord, run_id: str) -> RunRecord | None:
    """The run that ended the turn, through any suspensions."""
    run = await host.store.run_record(session, run_id)
    index = ranges.index_of(session.head.runs, run.number)
    later = (
        ranges.positions(ranges.cut(session.head.runs, index + 1))
        if index is not None
        else iter(())
    )
    while run.status.is_suspended and (number := next(later, None)) is not None:
        run = await host.store.run_record(session, ids.run_id(session, number))
    if index is None:
        return replace(run, status=RunStatus.ROLLED_BACK, output=None)
    return None if run.status is RunStatus.RUNNING or run.status.is_suspended else run


async def _result(host: Host, session_id: str, run: RunRecord) -> AgentResult:
    output = run.output
    if output and output.ref and output.ref.size <= LARGEST_OUTPUT:
        output = await host.store.ledger.whole(session_id, output)
    return AgentResult(session_id=session_id, status=run.status, output=output, error=run.error)
