"""A run's result, as the commands report it."""

from dataclasses import dataclass
from typing import Any, Self

from helix_temporal import PendingCall, Run, SessionStore
from helix_temporal.core.session.records import RunRecord
from helix_temporal.stores.queries.views import pending_calls
from helix_workers.cli.output.pending_calls import call_as_data


@dataclass(frozen=True)
class Outcome:
    """A run's current state. Unlike `run.result()` it doesn't wait, and `output` is plain data."""

    session_id: str
    run: RunRecord
    output: Any
    pending: list[PendingCall]

    @classmethod
    async def of(cls, store: SessionStore, run: Run) -> Self:
        """Read the run from the store."""
        transactor, session_id = store.transactor, run.session_id
        record = await store.run_record(await transactor.load(session_id), run.id)
        output = (
            (await transactor.whole(session_id, record.output)).value if record.output else None
        )
        return cls(session_id, record, output, await pending_calls(transactor, record.pending))

    def as_data(self) -> dict[str, object]:
        """The outcome as `--json` prints it."""
        return {
            "session_id": self.session_id,
            "run_id": self.run.id,
            "status": self.run.status,
            "output": self.output,
            "error": self.run.error.model_dump() if self.run.error else None,
            "pending": [call_as_data(call) for call in self.pending],
            "usage": self.run.usage.model_dump(),
        }
