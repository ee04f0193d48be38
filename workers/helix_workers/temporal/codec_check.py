"""Spots a workflow that this worker can't decrypt, whose task Temporal would retry for ever."""

from temporalio.client import Client

from helix_temporal.codec import CodecKeyError, is_encrypted, key_id, missing_key
from helix_temporal.core.errors import Failure
from helix_temporal.engine.temporal.engine import START_TIMEOUT


async def why_unreadable(temporal: Client, workflow_id: str) -> Failure | None:
    """Only a worker of the workflow's own queue can tell: another version may have other keys."""
    handle = temporal.get_workflow_handle(workflow_id)
    first = await anext(handle.fetch_history_events(page_size=1, rpc_timeout=START_TIMEOUT))
    payloads = list(first.workflow_execution_started_event_attributes.input.payloads)
    if codec := temporal.data_converter.payload_codec:
        try:
            payloads = await codec.decode(payloads)
        except CodecKeyError as error:
            return error.failure
    sealed = next(filter(is_encrypted, payloads), None)
    return missing_key(key_id(sealed)).failure if sealed else None
