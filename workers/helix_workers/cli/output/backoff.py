"""Says why a run waits for its model, and until when."""

from helix_temporal.core.session.records import Backoff
from helix_workers.cli.output.reports import local_time
from helix_workers.cli.output.terminal import one_line


def describe_backoff(backoff: Backoff) -> str:
    """The provider's error with its code, and the times of the next try and of the last."""
    error = backoff.error
    end = f", and gives up at {local_time(at)}" if (at := backoff.gives_up_at) else ""
    return (
        f"{one_line(error.message)} ({error.code}) "
        f"The run tries again at {local_time(backoff.retry_at)}{end}."
    )
