"""The patches. Each lets a history that was recorded before a change replay the old way."""

from helix_temporal.core.activity_payloads import Patches
from helix_workflows.scheduler import Scheduler

FINISH_SIBLINGS = "helix-finish-siblings-v1"
LATE_ANSWERS = "helix-late-answers-v1"

# These are asked for only where they matter, since Temporal Cloud bills each marker.
AWAIT_CHILDREN = "helix-await-children-v1"
QUEUE_WAIT = "helix-queue-wait-v1"


def applied_patches(scheduler: Scheduler) -> Patches:
    """Which changes a workflow has: all, unless it is replaying a history from before one."""
    patched = scheduler.patched
    return Patches(late_answers=patched(LATE_ANSWERS), siblings_first=patched(FINISH_SIBLINGS))
