"""The patch gates. Each keeps a history that was recorded before a change on its old course."""

from helix_temporal.core.activity_payloads import Patches
from helix_workflows.scheduler import current_scheduler

FINISH_SIBLINGS = "helix-finish-siblings-v1"
LATE_ANSWERS = "helix-late-answers-v1"


def applied_patches() -> Patches:
    """Which changes this workflow has: all, unless it is replaying a history from before one."""
    is_open = current_scheduler.get().patched
    return Patches(late_answers=is_open(LATE_ANSWERS), siblings_first=is_open(FINISH_SIBLINGS))
