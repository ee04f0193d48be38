"""A session's state as a chain of RFC 6902 patches: making one, and reading a state back."""

from copy import deepcopy
from typing import Any

import jsonpatch
import jsonpointer

from helix_temporal.core.commit import StateChange
from helix_temporal.core.data import to_json
from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.records import Log, SessionRecord, StateEntry, StateRef
from helix_temporal.stores.ledger import Ledger

_PATCH_ERRORS = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError)


def state_change(old: dict[str, Any], new: dict[str, Any]) -> StateChange:
    """The change from `old` to `new`."""
    try:
        patch = deepcopy(jsonpatch.make_patch(old, new).patch)
        # A diff sees no change from 1 to true, nor in the order of keys, so it is tried out.
        if to_json(jsonpatch.apply_patch(old, deepcopy(patch))) == to_json(new):
            return StateChange(new, patch)
    except _PATCH_ERRORS:
        pass
    return StateChange(new, [{"op": "replace", "path": "", "value": new}])


async def read_state(
    ledger: Ledger, session: SessionRecord, ref: StateRef | None
) -> dict[str, Any]:
    """The state that `ref` names. A session that has none has `{}`."""
    if ref is None:
        return {}
    first, *rest = await ledger.entries(session, Log.STATES, StateEntry, ref.start, ref.stop)
    state = first.value or {}
    try:
        for entry in rest:
            state = jsonpatch.apply_patch(state, entry.patch or [], in_place=True)
    except _PATCH_ERRORS:
        raise InvalidStoredStateError(f"The state of session {session.id!r} is damaged.") from None
    return state
