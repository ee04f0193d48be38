"""What Pydantic AI's two contenders share."""

from pydantic_ai import UsageLimits
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.contenders.workload import earlier, next_move

NO_LIMITS = UsageLimits(request_limit=None)


async def _reply(messages, info):
    match next_move(messages):
        case call_id, arguments:
            return ModelResponse([ToolCallPart("fetch", arguments, call_id)])
        case words:
            return ModelResponse([TextPart(words)])


model = FunctionModel(_reply)


def history_of(count):
    return [
        ModelRequest.user_text_prompt(text) if role == "user" else ModelResponse([TextPart(text)])
        for role, text in earlier(count)
    ]
