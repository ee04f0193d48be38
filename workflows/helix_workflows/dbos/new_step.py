"""Runs a DBOS step that can't have been recorded, so without looking for its result first.

That saves a `SELECT`, and two of a step's three trips to another thread. DBOS's look would also
tell that the workflow was cancelled, but so does its record of the step before: that is refused
once the workflow has been cancelled, deleted or given to another executor.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from dbos._context import EnterDBOSStepCtx, snapshot_step_context
from dbos._dbos import _get_dbos_instance
from dbos._serialization import serialize_value
from dbos._sys_db import OperationResultInternal

from helix_temporal.core.activity_payloads import Wire


async def run_new_step(name: str, work: Callable[[], Awaitable[Wire]]) -> Wire:
    """Run `work`, and record its result as `DBOS.run_step_async` does. An error isn't recorded."""
    dbos, step = _get_dbos_instance(), snapshot_step_context()
    assert step
    started_at = int(time.time() * 1000)
    with EnterDBOSStepCtx({"name": name, "operationType": "step"}, step):
        result = await work()
        output, serialization = serialize_value(result, None, dbos._serializer)
        record = OperationResultInternal(
            workflow_uuid=step.workflow_id,
            function_id=step.function_id,
            function_name=name,
            output=output,
            error=None,
            serialization=serialization,
            started_at_epoch_ms=started_at,
            child_workflow_id=None,
        )
        await asyncio.to_thread(dbos._sys_db.record_operation_result, record)
    return result
