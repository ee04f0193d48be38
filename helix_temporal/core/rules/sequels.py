"""What follows from any commit, whichever rule drafted it."""

from helix_temporal.core.commit import Commit
from helix_temporal.core.rules.queueing import drain


def conclude(commit: Commit) -> None:
    """Add to a draft what its changes call for."""
    drain(commit)
