"""Reads a session's state back from its chain of RFC 6902 patches."""

from typing import Any

import jsonpatch
import jsonpointer

from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.session.records import StateEntry

_PATCH_ERRORS = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError)


def rebuild_state(session_id: str, chain: list[StateEntry]) -> dict[str, Any]:
    """The whole value that begins `chain`, with the patches after it applied."""
    first, *rest = chain
    damaged = InvalidStoredStateError(f"The state of session {session_id!r} is damaged.")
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
