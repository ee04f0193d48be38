"""`helix chat`: a turn for each line of input, and a question for each call that waits."""

from contextlib import suppress

from helix_temporal import HelixError
from helix_temporal.core.errors import InvalidInputError
from helix_workers.cli.interactive import slash_commands as slash, stdin, undo_edit_retry
from helix_workers.cli.interactive.conversation import Conversation, converse
from helix_workers.cli.load_app import load_agent
from helix_workers.cli.load_workflows import loops_for
from helix_workers.cli.options import (
    FROM_ENVIRONMENT,
    AgentName,
    AppSpec,
    Connection,
    ModelName,
    SessionId,
    Verbose,
    Workspace,
)
from helix_workers.cli.output.terminal import Terminal, answers_only
from helix_workers.cli.signals import until_signalled


def chat(
    source: AppSpec,
    /,
    *,
    session: SessionId = None,
    workspace: Workspace = None,
    model: ModelName = None,
    agent: AgentName = None,
    verbose: Verbose = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Send each line as a message or an answer, until the input ends or says `/exit`."""
    with answers_only() as terminal:
        chosen = load_agent(source, name=agent, model=model)
        loops = loops_for(source, [chosen])

        async def turns() -> None:
            async with converse(
                chosen, loops, session, connection, terminal, workspace=workspace, verbose=verbose
            ) as talk:
                await talk.catch_up()
                if stdin.is_typed():
                    terminal.note(f"Talking to {chosen.name}. {slash.HELP} lists the commands.")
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
        if line.strip() == slash.EXIT:
            return
        try:
            await _obey(talk, line, terminal)
        except HelixError as error:
            terminal.error(error.failure)


async def _obey(talk: Conversation, line: str, terminal: Terminal) -> None:
    word, rest = slash.split_command(line)
    match word, rest:
        case ("", _) | (slash.SAY, ""):
            pass
        case slash.SAY, _:
            await talk.say(rest)
        case slash.UNDO, "":
            await undo_edit_retry.undo(talk, terminal)
        case slash.EDIT, _:
            await undo_edit_retry.edit(talk, rest, terminal)
        case slash.RETRY, _:
            await undo_edit_retry.retry(talk, rest or None)
        case slash.HELP, _:
            terminal.note(slash.MANUAL)
        case _ if slash.looks_like_a_command(word):
            raise InvalidInputError(
                f"That is not a command. {slash.HELP} lists them, and {slash.SAY} TEXT sends any "
                "text as a message."
            )
        case _:
            await talk.say(line)
