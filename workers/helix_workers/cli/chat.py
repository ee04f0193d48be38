"""`helix chat`: a turn for each line of input, and a question for each call that waits."""

from contextlib import suppress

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
from helix_workers.cli.questions import EXIT, SAY, split_command
from helix_workers.cli.signals import until_signalled
from helix_workers.cli.terminal import Terminal, answers_only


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
    """Send each line as a message or an answer, until the input ends or says `/exit`."""
    with answers_only() as terminal:
        chosen = load_agent(source, name=agent, model=model)

        async def turns() -> None:
            async with converse(chosen, session, connection, terminal, verbose=verbose) as talk:
                await talk.catch_up(terminal)
                if stdin.is_typed():
                    terminal.note(f"Talking to {chosen.name}. Leave with {EXIT} or Ctrl-D.")
                with stdin.read_lines("> ") as lines, suppress(EOFError):
                    await _take_each_line(talk, lines, terminal)
                if calls := await talk.pending():
                    talk.say_how_to_answer(calls)
                else:
                    talk.say_how_to_continue()

        until_signalled(turns())


async def _take_each_line(talk: Conversation, lines: stdin.Lines, terminal: Terminal) -> None:
    while True:
        calls = await talk.follow_on()
        line = await (talk.question(calls[0]).ask(lines) if calls else lines.read()) or ""
        if line.strip() == EXIT:
            return
        word, rest = split_command(line)
        message = rest if word == SAY else line
        try:
            if message.strip():
                await talk.say(message)
        except HelixError as error:
            terminal.error(error.failure)
