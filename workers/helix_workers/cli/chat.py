"""`helix chat`: a turn for each line of input."""

from contextlib import aclosing

from helix_temporal import HelixError
from helix_workers.cli import stdin
from helix_workers.cli.apps import load_agent
from helix_workers.cli.conversation import Conversation, converse
from helix_workers.cli.options import (
    FROM_ENVIRONMENT,
    AgentName,
    AppSpec,
    Connection,
    ModelName,
    SessionId,
    Verbose,
)
from helix_workers.cli.signals import until_signalled
from helix_workers.cli.terminal import Terminal, answers_only

EXIT = "/exit"


def chat(
    source: AppSpec,
    /,
    *,
    session: SessionId = None,
    model: ModelName = None,
    agent: AgentName = None,
    verbose: Verbose = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Send each line as a message, until the input ends or says `/exit`."""
    with answers_only() as terminal:
        chosen = load_agent(source, name=agent, model=model)

        async def turns() -> None:
            async with converse(chosen, session, connection, terminal, verbose=verbose) as talk:
                await talk.catch_up()
                if stdin.is_typed():
                    terminal.note(f"Talking to {chosen.name}. Leave with {EXIT} or Ctrl-D.")
                await _answer_each_line(talk, terminal)
                talk.say_how_to_continue()

        until_signalled(turns())


async def _answer_each_line(talk: Conversation, terminal: Terminal) -> None:
    async with aclosing(stdin.read_lines("> ")) as lines:
        async for line in lines:
            if line.strip() == EXIT:
                return
            try:
                if line.strip():
                    await talk.say(line)
            except HelixError as error:
                terminal.error(error.failure)
