"""Shows the calls that wait for an answer: whole, and with no character that could mislead."""

import json
import shlex
from collections.abc import Sequence

from helix_temporal import PendingCall
from helix_workers.cli.options import Connection


def describe_call(call: PendingCall) -> str:
    """What a person needs to see before answering."""
    needs = "approval" if call.kind == "approval" else "an answer"
    until = f" by {call.deadline.astimezone():%Y-%m-%d %H:%M:%S %Z}" if call.deadline else ""
    arguments = json.dumps(call.arguments, ensure_ascii=False, indent=2)
    lines = [f"{call.name} needs {needs}{until} (call {call.call_id})", *arguments.split("\n")]
    return "\n  ".join(map(visible, lines))


def call_as_data(call: PendingCall) -> dict[str, object]:
    """The same for `--json`."""
    return {
        "call_id": call.call_id,
        "name": call.name,
        "kind": call.kind,
        "arguments": call.arguments,
        "deadline": call.deadline.isoformat() if call.deadline else None,
    }


def how_to_answer(session_id: str, calls: Sequence[PendingCall], connection: Connection) -> str:
    """The commands that answer `calls`, one a line."""
    lines = []
    for call in calls:
        ids = [session_id, call.call_id]
        ids = ["--", *ids] if any(each.startswith("-") for each in ids) else ids
        target = visible(shlex.join([*connection.flags, *ids]))
        if call.kind == "approval":
            lines += [f"approve {target}", f"deny {target}"]
        else:
            lines += [f"answer {target} VALUE"]
    return "\n".join(f"  helix sessions {line}" for line in lines)


def visible(line: str) -> str:
    """`line`, with JSON's escapes for what is invisible, breaks a line or reorders its text."""
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in line)
