"""`helix run`: one turn."""

import re
from json import dumps
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import Run, RunResult, RunStatus
from helix_workers.cli import stdin
from helix_workers.cli.apps import load_agent
from helix_workers.cli.conversation import converse
from helix_workers.cli.exits import FAILED, OK, UsageError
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
from helix_workers.cli.terminal import answers_only

_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=.*)?")

Prompt = Annotated[
    str, Parameter(help="The message, or `-` to read it from stdin.", allow_leading_hyphen=True)
]


def run(
    source: AppSpec,
    prompt: Prompt,
    /,
    *,
    session: SessionId = None,
    model: ModelName = None,
    agent: AgentName = None,
    json: Annotated[bool, Parameter(help="Print only the result, as one JSON object.")] = False,
    verbose: Verbose = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> int:
    """Run one turn. The answer streams to stdout, and all else goes to stderr."""
    text = _message(prompt)
    with answers_only() as terminal:
        chosen = load_agent(source, name=agent, model=model)

        async def turn() -> int:
            shown = terminal.aside() if json else terminal
            async with converse(chosen, session, connection, shown, verbose=verbose) as talk:
                handle, result = await talk.say(text)
                if json:
                    terminal.write(f"{_as_json(handle, result)}\n")
            return OK if result.status is RunStatus.COMPLETED else FAILED

        return until_signalled(turn())


def _message(prompt: str) -> str:
    if _OPTION.fullmatch(prompt):
        raise UsageError(f"Unknown option: {prompt.partition('=')[0]}. See `helix run --help`.")
    text = stdin.read_all() if prompt == "-" else prompt
    if not text.strip():
        raise UsageError("The prompt is empty. Give a message, or `-` and one on stdin.")
    return text


def _as_json(run: Run, result: RunResult) -> str:
    return dumps(
        {
            "session_id": run.session_id,
            "run_id": run.id,
            "status": result.status,
            "output": result.output,
            "error": result.error.model_dump() if result.error else None,
            "usage": result.usage.model_dump(),
        }
    )
