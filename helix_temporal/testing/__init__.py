"""Test tools for applications: scripted and recorded models, and the contract for backends."""

from typing import TYPE_CHECKING

from helix_temporal.models.scripted import ScriptedModel, call
from helix_temporal.testing.recording.model import recorded

__all__ = ["BackendContract", "ScriptedModel", "call", "recorded"]

if TYPE_CHECKING:
    from helix_temporal.testing.contract import BackendContract
else:

    def __getattr__(name: str) -> object:
        """The contract needs pytest, which a demo with a scripted model does not."""
        if name != "BackendContract":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from helix_temporal.testing.contract import BackendContract

        return BackendContract
