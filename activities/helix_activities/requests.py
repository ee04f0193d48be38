"""What a model step offers the model besides the history: its tools and its instructions."""

import asyncio

from helix_activities.bodies import Raised, run_body
from helix_activities.boundary import RunFailedError, log_traceback
from helix_activities.host import Host
from helix_temporal import Agent
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.records import SessionRecord
from helix_temporal.core.secrets import describe


async def agent_for_step(host: Host, agent: Agent) -> Agent:
    """`agent` with the tools that its sources have now. The reply is judged by this very list."""
    if not (connections := host.resources.connections(agent)):
        return agent
    try:
        lists = await asyncio.gather(*(each.tools() for each in connections.values()))
    except HelixError as error:  # The source has done its own retrying.
        raise RunFailedError(error.failure) from None
    return agent.with_tools(dict(zip(connections, lists, strict=True)))


async def instructions_for(host: Host, agent: Agent, session: SessionRecord) -> str:
    """The instructions for the session's state as it stands."""
    if isinstance(write := agent.instructions, str):
        return write
    text = await run_body(write, await state_of(host, agent, session))
    if isinstance(text, str):
        return text
    problem = f"gave a {type(text).__name__}, not a string"
    if isinstance(text, Raised):
        log_traceback(f"The instructions of agent {agent.name!r} raised", text.error)
        problem = f"raised {describe(text.error)}"
    raise HelixError(
        f"The instructions of agent {agent.name!r} {problem}.", ErrorCode.FRAMEWORK_DEFINITION
    )


async def state_of(host: Host, agent: Agent, session: SessionRecord) -> object:
    """A copy of the session's state, as the agent's type."""
    schema = agent.state_schema
    return schema and schema.load(await host.store.ledger.state(session.id, session.head.state))
