"""Shows the calls that wait for an answer: whole, and with no character that could mislead."""

from helix_temporal import PendingCall
from helix_workers.cli.output.terminal import as_json, visible


def describe_call(call: PendingCall) -> str:
    """What a person needs to see before answering."""
    needs = "approval" if call.kind == "approval" else "an answer"
    until = f" by {call.deadline.astimezone():%Y-%m-%d %H:%M:%S %Z}" if call.deadline else ""
    heading = visible(f"{call.name} needs {needs}{until} (call {call.call_id})")
    return "\n  ".join([heading, *as_json(call.arguments).split("\n")])


def call_as_data(call: PendingCall) -> dict[str, object]:
    """The same for `--json`."""
    return {
        "call_id": call.call_id,
        "name": call.name,
        "kind": call.kind,
        "arguments": call.arguments,
        "deadline": call.deadline.isoformat() if call.deadline else None,
    }
