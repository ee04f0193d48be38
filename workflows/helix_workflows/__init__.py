"""Deterministic code: the turn loop, and the workflows that Temporal replays."""

from helix_workflows.steps import Steps
from helix_workflows.temporal.deadline import DeadlineWorkflow
from helix_workflows.temporal.run_agent import AgentOutcome, run_agent
from helix_workflows.temporal.turn import TurnWorkflow, run_turn
from helix_workflows.turn import turn_loop

WORKFLOWS: list[type] = [TurnWorkflow, DeadlineWorkflow]
"""What a `Replayer` needs."""

__all__ = [
    "WORKFLOWS",
    "AgentOutcome",
    "DeadlineWorkflow",
    "Steps",
    "TurnWorkflow",
    "run_agent",
    "run_turn",
    "turn_loop",
]
