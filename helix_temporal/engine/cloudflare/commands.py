"""What a driver on Cloudflare and a Python worker say to each other, as JSON.

A *workflow* is a run, a timer or a call on a tool's task queue. Its *driver* is a Workflow instance
or a Durable Object's alarm. The driver posts a `Call` to a worker of the workflow's task queue,
stores the `Answer`, carries out its command, and calls again. It reads neither input nor cursor.

Each call is a POST to the worker's announced URL, with `Authorization: Bearer` and the Worker's
own token. The answer has status 200. After any other status, such as 503 from a worker that is
stopping, or after `HOLD` and ten seconds of silence, the same call goes to a worker again: to
another if there is one, with backoff, for ever. So a call may come twice, even to two workers at
once. Otherwise a workflow stays with one worker, whose caches are warm.

`deploy/cloudflare/src/engine/commands.ts` has the same types.
"""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from helix_temporal.core.serialization import Frozen

HOLD = 20.0
"""Seconds for which a worker may keep a call open. If its work isn't done by then, it answers `Run`
with the cursor that it was given, and is asked again at once."""

MAX_CURSOR_BYTES = 1_000_000
"""A longer cursor ends its workflow as failed."""

Kind: TypeAlias = Literal["turn", "timer", "call"]


class Start(Frozen):
    """Starts a workflow, unless its id has been used."""

    id: str
    kind: Kind
    queue: str
    input: str
    """The JSON of a `Wire`: a turn's `TurnInput`, a timer's `ExpireInput` or `DueInput`, or a
    call's `CallsInput`. It is text, since JavaScript would round its numbers."""
    at: float | None = None
    """The Unix time before which no worker is called."""


class Call(Frozen):
    """Asks a worker for a workflow's next step."""

    id: str
    kind: Kind
    queue: str
    """The task queue that the workflow is on now."""
    input: str
    """As it was in the `Start`."""
    cursor: str | None = None
    """That of the last answer. `None` at first."""


class Run(Frozen):
    """Call again at once."""

    do: Literal["run"] = "run"
    queue: str | None = None
    """The task queue on which the workflow goes on, if it moves."""


class Sleep(Frozen):
    """Call again after a time. Wake-ups are kept for the next `Wait`."""

    do: Literal["sleep"] = "sleep"
    seconds: float


class Wait(Frozen):
    """Call again at a wake-up, or after a time.

    Wake-ups are kept, so any that came since the last `Wait` end this one at once, all together.
    """

    do: Literal["wait"] = "wait"
    seconds: float


class End(Frozen):
    """The workflow is over. Its input and cursor are dropped."""

    do: Literal["end"] = "end"
    how: Literal["completed", "failed"] = "completed"
    result: str | None = None
    """Kept for `Status`. It must not quote the conversation."""


class Retrying(Frozen):
    """An activity that keeps failing, for `helix stuck`."""

    name: str
    attempt: int
    last_error: str
    """It must not quote the conversation."""


class Answer(Frozen):
    """What a worker says to a `Call`."""

    cursor: str | None = None
    command: Annotated[Run | Sleep | Wait | End, Field(discriminator="do")]
    start: tuple[Start, ...] = ()
    """Workflows to start before the cursor is stored, and so at least once."""
    retrying: Retrying | None = None
    """`Status` shows it until the next answer."""


class Status(Frozen):
    """A workflow, as `CloudflareEngine.status` gives it."""

    queue: str
    ended: Literal["completed", "failed", "terminated"] | None = None
    result: str | None = None
    worker: str | None = None
    """The worker that is being called. `None` during a sleep or a wait, or if none answers."""
    retrying: Retrying | None = None


class Announcement(Frozen):
    """Says where a worker takes the calls of one task queue. See `CloudflareEngine.announce`.

    A worker makes one for each of its queues, the deadline queue too, and repeats it well within
    `seconds`. Workflows that had found no worker go on at once.

    The Worker checks each with a GET of `url`, to which a worker answers with its id. One that
    doesn't is called only when no other is left.
    """

    queue: str
    worker: str
    """Its id in the store's leases, which becomes `Execution.worker`."""
    url: str
    """The whole URL to post to. It is `https`, or `http` on loopback."""
    seconds: float
    """How long it counts. Zero withdraws it."""
