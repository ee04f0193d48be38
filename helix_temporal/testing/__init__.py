"""Test tools for applications. Each loads on first use, so only `BackendContract` needs pytest."""

from typing import TYPE_CHECKING

from helix_temporal.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from helix_temporal.models.scripted import ScriptedModel as ScriptedModel, call as call
    from helix_temporal.testing.contract import BackendContract as BackendContract
    from helix_temporal.testing.recording.model import recorded as recorded
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__)
