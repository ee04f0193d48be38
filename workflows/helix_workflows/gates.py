"""The patch gates. Each keeps a history that was recorded before a change on its old course."""

from temporalio import workflow

from helix_temporal.core.payloads import Gates

FINISH_SIBLINGS = "helix-finish-siblings-v1"
LATE_ANSWERS = "helix-late-answers-v1"


def open_gates() -> Gates:
    """Which changes this workflow has: all, unless it is replaying a history from before one."""
    return Gates(
        late_answers=workflow.patched(LATE_ANSWERS),
        siblings_first=workflow.patched(FINISH_SIBLINGS),
    )
