"""Records a model's conversations to a file, and replays them with no provider."""

from helix_temporal.testing.recording.model import recorded

__all__ = ["recorded"]
