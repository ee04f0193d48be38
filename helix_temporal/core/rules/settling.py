"""What becomes of the open step after a change, decided on the latest facts."""

from helix_temporal.core.commit import Commit
from helix_temporal.core.rules.staging import close_step


def settle(commit: Commit) -> None:
    """Close the step once its last result is staged."""
    step = commit.head.step
    if step and all(call.result for call in step.calls):
        close_step(commit, step)
        commit.checkpoint("step")
