"""A session's state as a chain of RFC 6902 patches: making one, and reading a state back."""

import json
from typing import Any

import jsonpatch
import jsonpointer

from helix_temporal.core.commit import StateChange
from helix_temporal.core.data import to_json
from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.records import Log, SessionRecord, StateEntry, StateRef
from helix_temporal.stores.diffs import diff
from helix_temporal.stores.ledger import Ledger

_PATCH_ERRORS = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError)


def state_change(old: dict[str, Any], new: dict[str, Any]) -> StateChange:
    """The change from `old` to `new`. It shares nothing with either."""
    # Through JSON, so that the paths are those of the state as it will be read back.
    old, new = json.loads(to_json([old, new]))
    return StateChange(new, list(diff(old, new)))


async def read_state(
    ledger: Ledger, session: SessionRecord, ref: StateRef | None
) -> dict[str, Any]:
    """The state that `ref` names. A session that has none has `{}`."""
    if ref is None:
        return {}
    first, *rest = await ledger.entries(session, Log.STATES, StateEntry, ref.start, ref.stop)
    damaged = InvalidStoredStateError(f"The state of session {session.id!r} is damaged.")
    state = first.value
    if state is None or any(entry.patch is None for entry in rest):
        raise damaged
    try:
        for entry in rest:
            state = jsonpatch.apply_patch(state, entry.patch or [], in_place=True)
    except _PATCH_ERRORS:
        raise damaged from None
    if not isinstance(state, dict):
        raise damaged
    return state
