"""Deterministic code: what Temporal replays."""

from helix_workflows.deadline import DeadlineWorkflow
from helix_workflows.turn import TurnWorkflow

WORKFLOWS: list[type] = [TurnWorkflow, DeadlineWorkflow]
"""What a `Replayer` needs."""

__all__ = ["WORKFLOWS", "DeadlineWorkflow", "TurnWorkflow"]
