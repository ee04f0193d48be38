"""Keeps the conversation out of an activity's outcome, for an engine that has no codec."""

from dataclasses import dataclass

from helix_temporal.core.activity_payloads import StepResult, Wire, unpack
from helix_temporal.core.errors import ErrorCode, Failure
from helix_workflows.scheduler import Job


@dataclass(eq=False)
class JobFailedError(Exception):
    """Tells the loop that an activity has failed for good."""

    failure: Failure


def to_record(outcome: Wire | Failure) -> Wire:
    """A result without its new messages, which the loop doesn't need, or a failure's code."""
    if isinstance(outcome, Failure):
        return {"failed": outcome.code.value}  # Its message may quote the conversation.
    fields = {"protocol": outcome["protocol"], **unpack(outcome)}
    if not (messages := fields.get("new_messages")):
        return outcome
    count = fields["base_message_count"] + len(messages)
    return StepResult.from_wire(
        fields | {"new_messages": [], "base_message_count": count}
    ).to_wire()


def from_record(record: Wire, job: Job) -> Wire | Failure:
    """The outcome that a record stands for. Of a failure, the activity has stored the rest."""
    if not (code := record.get("failed")):
        return record
    message = f"The activity {job.name} failed."
    if code == ErrorCode.STATE_SESSION_NOT_FOUND:  # Then it had nowhere to store it.
        message += " Unless the session was deleted, its worker has another store than the client."
    return Failure(code=ErrorCode(code), message=message)
