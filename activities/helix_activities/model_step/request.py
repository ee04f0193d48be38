"""One attempt at a step's reply: what the model is offered, and the request itself."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from helix_activities.runtime import tracing
from helix_activities.runtime.user_code import Raised, log_traceback, run_user_code
from helix_activities.runtime.worker_context import WorkerContext
from helix_activities.temporal.wrapper import RunFailedError
from helix_temporal import Agent
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.messages import Message
from helix_temporal.core.planner import FINISH
from helix_temporal.core.redaction import describe
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.core.session.summaries import without_summaries
from helix_temporal.models import Model, ModelReply, ModelRequest, OnDelta
from helix_temporal.stores.deltas import DeltaWriter


@dataclass(frozen=True)
class Attempt:
    """A model request that is committed, and may now be made."""

    number: int
    session: SessionRecord
    agent: Agent
    history: Sequence[Message]
    seconds_left: float


async def agent_for_step(worker: WorkerContext, agent: Agent) -> Agent:
    """`agent` with the tools that its sources have now. The reply is judged by this very list."""
    if not (connections := worker.resources.connections(agent)):
        return agent
    try:
        lists = await asyncio.gather(*(each.tools() for each in connections.values()))
    except HelixError as error:  # The source has done its own retrying.
        raise RunFailedError(error.failure) from None
    return agent.with_tools(dict(zip(connections, lists, strict=True)))


async def whole_request(worker: WorkerContext, attempt: Attempt) -> ModelRequest:
    """The request that has every message in it."""
    agent, session = attempt.agent, attempt.session
    assert session.run
    return ModelRequest(
        without_summaries(attempt.history) if session.has_summaries else attempt.history,
        await _instructions(worker, agent, session),
        agent.tool_schemas,
        force=None if session.head.turn.forced is None else FINISH,
        attempt=session.run.attempts,
        session_id=session.id,
    )


async def ask(worker: WorkerContext, attempt: Attempt, request: ModelRequest) -> ModelReply:
    """Ask the agent's model, and pass its fragments on to the session's readers."""
    if attempt.agent.hooks:
        await worker.hooks(attempt.agent).before_model(attempt.session, request)
    async with DeltaWriter(worker.store.transactor, attempt.session, attempt.number) as deltas:
        return await send(worker, attempt, worker.model(attempt.agent), request, deltas.add)


async def send(
    worker: WorkerContext, attempt: Attempt, model: Model, request: ModelRequest, on_delta: OnDelta
) -> ModelReply:
    """Make one request, with its metrics and its span."""
    with (
        worker.meters.model_request(attempt.agent),
        tracing.model_span(attempt.session, model) as span,
    ):
        reply = await model.stream(request, on_delta)
        tracing.note_reply(span, request, reply)
    worker.meters.spend(attempt.agent, reply.usage)
    return reply


async def _instructions(worker: WorkerContext, agent: Agent, session: SessionRecord) -> str:
    if isinstance(write := agent.instructions, str):
        return write
    schema = agent.state_schema
    state = schema and schema.load(
        await worker.store.transactor.state(session.id, session.head.state)
    )
    if isinstance(text := await run_user_code(write, state), str):
        return text
    problem = f"gave a {type(text).__name__}, not a string"
    if isinstance(text, Raised):
        log_traceback(f"The instructions of agent {agent.name!r} raised", text.error)
        problem = f"raised {describe(text.error)}"
    raise HelixError(
        f"The instructions of agent {agent.name!r} {problem}.", ErrorCode.FRAMEWORK_DEFINITION
    )
