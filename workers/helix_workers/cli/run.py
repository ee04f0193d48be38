"""`helix run`: one turn."""

from json import dumps
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import Run, RunResult, RunStatus
from helix_workers.cli import stdin
from helix_workers.cli.apps import load_agent
from helix_workers.cli.calls import call_as_data, describe_call
from helix_workers.cli.conversation import converse
from helix_workers.cli.exits import FAILED, OK, PAUSED, UsageError
from helix_workers.cli.options import (
    FROM_ENVIRONMENT,
    AgentName,
    AppSpec,
    AsJson,
    Connection,
    ModelName,
    SessionId,
    Verbose,
    refuse_if_option,
)
from helix_workers.cli.signals import until_signalled
from helix_workers.cli.terminal import answers_only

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
    json: AsJson = False,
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
                if result.pending:
                    shown.note("\n".join(map(describe_call, result.pending)), "bold")
                    talk.say_how_to_answer(result.pending)
                if json:
                    terminal.write(f"{_as_json(handle, result)}\n")
            if result.pending:
                return PAUSED
            return OK if result.status is RunStatus.COMPLETED else FAILED

        return until_signalled(turn())


def _message(prompt: str) -> str:
    refuse_if_option(prompt, "helix run")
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
            "pending": [call_as_data(call) for call in result.pending],
            "usage": result.usage.model_dump(),
        }
    )
