"""Replays the histories of the runs in flight against this process's workflow code."""

from collections.abc import Sequence

from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from helix_temporal import Helix
from helix_temporal.client.diagnosis import LiveRun
from helix_temporal.core.redaction import describe
from helix_temporal.core.serialization import Frozen
from helix_temporal.engine.temporal.engine import map_rpc_errors
from helix_workers.temporal.plugin import passing_through
from helix_workflows import WORKFLOWS


class Replayed(Frozen):
    """How a run's history fared."""

    run: LiveRun
    error: str | None = None


async def check_replay(
    helix: Helix, *, workflows: Sequence[type] = (), version: str | None = None
) -> list[Replayed]:
    """Replay the live runs of one version, or of all. `workflows` are your own turn loops."""
    temporal, replayed = helix.temporal, []
    replayer = Replayer(
        workflows=[*WORKFLOWS, *workflows],
        workflow_runner=passing_through(SandboxedWorkflowRunner()),
        namespace=temporal.namespace,
        data_converter=temporal.data_converter,
    )
    for run in await helix.deploy.runs(version):
        with map_rpc_errors():
            try:
                history = await temporal.get_workflow_handle(run.workflow_id).fetch_history()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                continue
        failure = (
            await replayer.replay_workflow(history, raise_on_replay_failure=False)
        ).replay_failure
        replayed.append(Replayed(run=run, error=describe(failure) if failure else None))
    return replayed
