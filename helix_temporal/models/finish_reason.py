"""Why a reply ended, and whether it ended at all."""

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse

from helix_temporal.models.interface import Stop


def ended_early(stream: StreamedResponse, response: ModelResponse) -> bool:
    """Whether a stream that ran out without an error never gave its reason for stopping."""
    if response.state in ("incomplete", "interrupted"):
        return True
    # For chat completions Pydantic AI makes up a "stop", and only this flag tells.
    if not getattr(stream, "_has_finish_reason", True):
        return True
    # Models that run in the process have no URL, and give no reason.
    return response.provider_url is not None and not (response.finish_reason or _reason(response))


def stop_of(response: ModelResponse) -> tuple[Stop, str]:
    """The stop, and the provider's words for it unless it is `complete`."""
    reason = _reason(response)
    refusal = (response.provider_details or {}).get("refusal")
    if refusal or reason == "refusal":
        return "refusal", str(refusal or reason)
    match response.finish_reason:
        case "length" | "content_filter" as stop:
            return stop, reason or stop
        # Pydantic AI counts a pause for compaction as a stop, though the answer is yet to come.
        case "stop" | "tool_call" if response.state == "complete" and reason != "compaction":
            return "complete", ""
        case None if response.state == "complete" and not reason:
            return "complete", ""
        case other:
            return "unexpected", reason or other or response.state


def _reason(response: ModelResponse) -> str:
    """The provider's own word. Pydantic AI maps one that it doesn't know to no reason at all."""
    return str((response.provider_details or {}).get("finish_reason") or "")
