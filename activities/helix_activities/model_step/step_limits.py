"""Decides, before a model request, whether the turn has gone on long enough."""

from collections.abc import Sequence

from helix_temporal import Agent, Message, Step
from helix_temporal.core.errors import ErrorCode
from helix_temporal.core.messages import Output
from helix_temporal.core.rules.forced_finish import end_by_force, force_completion
from helix_temporal.core.rules.run_end import complete_run
from helix_temporal.core.transaction.commit import Transaction


def apply_bounds(tx: Transaction, agent: Agent, history: Sequence[Message]) -> None:
    """At `stop_when` or `max_steps`, end the run, or force an agent with an output to finish.

    `history` is as it was before this commit.
    """
    turn = tx.head.turn
    if turn.steps == 0 or turn.forced is not None:
        return
    step = _stopping_step(tx, agent, history)
    if not step and turn.steps < agent.max_steps:
        return
    if agent.output_schema:
        force_completion(tx)
    elif step:
        complete_run(tx, Output(text=step.reply.text))
    else:
        end_by_force(
            tx,
            ErrorCode.FRAMEWORK_MAX_STEPS,
            f"Agent {agent.name!r} used its {agent.max_steps} steps without finishing. Raise "
            "max_steps, or send a message to go on.",
        )


def _stopping_step(tx: Transaction, agent: Agent, history: Sequence[Message]) -> Step | None:
    if agent.stop_when is None or tx.head.turn.was_cut_short:
        return None
    schema = agent.state_schema
    state = schema.load(tx.state(tx.head.state)) if schema else None
    messages = [*history, *tx.new_messages()]
    step = Step(tx.head.turn.steps, messages, state, tx.run.usage)
    return step if agent.stop_when(step) else None
