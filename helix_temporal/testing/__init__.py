"""For an application's own tests."""

from helix_temporal.models.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
