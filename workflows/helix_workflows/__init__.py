"""Deterministic code: what Temporal replays."""

from helix_workflows.turn import TurnWorkflow

WORKFLOWS: list[type] = [TurnWorkflow]
"""What a version's task queue serves, and what a `Replayer` needs."""

__all__ = ["WORKFLOWS", "TurnWorkflow"]
