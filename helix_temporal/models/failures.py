"""Gives each failed request a code, says whether to retry it, and what to do about it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic_ai import exceptions as ai

from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.core.redaction import redact
from helix_temporal.core.serialization import well_formed

MAX_QUOTE_LENGTH = 500


class StreamEndedEarlyError(Exception):
    """The stream ended, with no error, before the provider said why it stopped."""


class _Diagnosis(NamedTuple):
    code: ErrorCode
    what: str
    advice: str
    retryable: bool = False


_AUTHENTICATION = _Diagnosis(
    ErrorCode.PROVIDER_AUTHENTICATION,
    "refused the credentials",
    "Check the API key where the worker runs, and its access to this model.",
)
_BAD_REQUEST = _Diagnosis(
    ErrorCode.PROVIDER_BAD_REQUEST,
    "refused the request",
    "Check the model's settings and the tools' schemas.",
)
_CONTENT_FILTER = _Diagnosis(
    ErrorCode.PROVIDER_CONTENT_FILTER,
    "blocked the request with a content filter",
    "Edit the message, or rewind to before it.",
)
_CONTEXT_OVERFLOW = _Diagnosis(
    ErrorCode.PROVIDER_CONTEXT_OVERFLOW,
    "can't fit the conversation in its context window",
    "Give the agent `context=Compaction(...)`, or rewind or branch to an earlier point.",
)
_NOT_FOUND = _Diagnosis(
    ErrorCode.PROVIDER_MODEL_NOT_FOUND,
    "was not found",
    "Check the model's name and the base URL.",
)
_QUOTA = _Diagnosis(
    ErrorCode.PROVIDER_QUOTA_EXCEEDED,
    "has no quota left",
    "Add credit or raise the account's limit, then retry.",
)
_INTERNAL = _Diagnosis(
    ErrorCode.FRAMEWORK_INTERNAL,
    "raised an unexpected error",
    "Check the model object, and that the server speaks this provider's format.",
)
_RATE_LIMITED = _Diagnosis(
    ErrorCode.PROVIDER_RATE_LIMITED,
    "is rate limited",
    "Retry later, or run fewer sessions at once.",
    retryable=True,
)
_OVERLOADED = _Diagnosis(
    ErrorCode.PROVIDER_OVERLOADED, "is overloaded", "Retry later.", retryable=True
)
_SERVER_ERROR = _Diagnosis(
    ErrorCode.PROVIDER_SERVER_ERROR, "failed on the server", "Retry later.", retryable=True
)
_NETWORK = _Diagnosis(
    ErrorCode.PROVIDER_NETWORK,
    "lost its connection or timed out",
    "Check the network and the base URL, then retry.",
    retryable=True,
)
_INCOMPLETE = _Diagnosis(
    ErrorCode.PROVIDER_STREAM_INCOMPLETE,
    "ended its stream before the reply was finished",
    "Retry, and if it keeps happening check the base URL and any proxy's timeouts.",
    retryable=True,
)

# The first match wins.
_BY_TYPE: tuple[tuple[type[Exception], _Diagnosis], ...] = (
    (StreamEndedEarlyError, _INCOMPLETE),
    (ai.ModelEmptyResponseError, _INCOMPLETE),
    (ai.ContentFilterError, _CONTENT_FILTER),
    (ai.ModelQuotaExceededError, _QUOTA),
    (ai.ModelRateLimitError, _RATE_LIMITED),
    (ai.ConcurrencyLimitExceeded, _RATE_LIMITED),
    (ai.ModelUnavailableError, _OVERLOADED),
    (ai.ModelConnectionError, _NETWORK),
    (ai.ModelRequestTimeout, _NETWORK),
    (ConnectionError, _NETWORK),
    (TimeoutError, _NETWORK),
    (ai.ModelContextWindowExceededError, _CONTEXT_OVERFLOW),
    (ai.ModelAuthenticationError, _AUTHENTICATION),
    (ai.ModelNotFoundError, _NOT_FOUND),
    (ai.UserError, _BAD_REQUEST),
)
_BY_STATUS = {
    413: _CONTEXT_OVERFLOW,
    401: _AUTHENTICATION,
    402: _QUOTA,
    403: _AUTHENTICATION,
    404: _NOT_FOUND,
    408: _NETWORK,
    409: _SERVER_ERROR,
    429: _RATE_LIMITED,
    503: _OVERLOADED,
    529: _OVERLOADED,
}
# OpenAI also sends these inside a stream, where there is no status to go by.
_FILTER_CODE = re.compile(r"content_filter|invalid_prompt|\w+_policy(_violation)?")
_BAD_INPUT_CODE = re.compile(r"(\w+_)?image(_\w+)?|data_residency_mismatch")
_TRANSPORTS = ("httpx", "httpx2", "httpcore", "httpcore2", "anyio", "ssl")
# Wordings of Anthropic and of local servers that Pydantic AI takes for a plain bad request.
_OVERFLOW = re.compile(
    r"exceeds? (the )?(\w+ )?context (window|size|limit|length)|too much media|too many images",
    re.IGNORECASE,
)


def provider_error(error: BaseException, model: str, secrets: Sequence[str]) -> ProviderError:
    """What to raise in place of `error`, which may hold a key and so must not travel."""
    if isinstance(error, BaseExceptionGroup):
        # Every model of a fallback failed. Retrying helps if any one of them may recover.
        each = [provider_error(inner, model, secrets) for inner in error.exceptions]
        return next((failure for failure in each if failure.retryable), each[0])
    diagnosis = _as_hinted(_diagnose(error), error)
    said = quotable(_words(error), secrets)
    quote = f" ({said})" if said else ""
    return ProviderError(
        f"Model {model} {diagnosis.what}{quote}. {diagnosis.advice}",
        diagnosis.code,
        retryable=diagnosis.retryable,
        retry_after=_retry_after(error) if diagnosis.retryable else None,
    )


def quotable(text: str, secrets: Sequence[str] = ()) -> str:
    """A provider's message as one short, redacted line."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", well_formed(redact(text, secrets))).split())
    return line if len(line) <= MAX_QUOTE_LENGTH else line[:MAX_QUOTE_LENGTH] + "..."


def _diagnose(error: BaseException) -> _Diagnosis:
    code = str(error.provider_error_code or "") if isinstance(error, ai.ModelAPIError) else ""
    if _FILTER_CODE.fullmatch(code):
        return _CONTENT_FILTER
    for kind, diagnosis in _BY_TYPE:
        if isinstance(error, kind):
            return diagnosis
    status = error.status_code if isinstance(error, ai.ModelHTTPError) else 500
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status < 500 or isinstance(error, ai.ModelRequestRejectedError):
        return _CONTEXT_OVERFLOW if _OVERFLOW.search(str(error)) else _BAD_REQUEST
    if _BAD_INPUT_CODE.fullmatch(code):
        return _BAD_REQUEST
    if isinstance(error, ai.ModelAPIError | ai.UnexpectedModelBehavior):
        return _SERVER_ERROR
    return _NETWORK if type(error).__module__.partition(".")[0] in _TRANSPORTS else _INTERNAL


def _as_hinted(diagnosis: _Diagnosis, error: BaseException) -> _Diagnosis:
    """The providers' own SDKs put `x-should-retry` before the status."""
    hint = error.provider_retry_hint if isinstance(error, ai.ModelHTTPError) else None
    if hint is False and diagnosis.retryable:
        advice = "The provider says that sending it again won't help. Try another model."
        return diagnosis._replace(advice=advice, retryable=False)
    return _SERVER_ERROR if hint and diagnosis is _BAD_REQUEST else diagnosis


def _words(error: BaseException) -> str:
    """The provider's own message, without the JSON around it."""
    if not isinstance(error, ai.ModelAPIError):
        return f"{type(error).__name__}: {error}" if str(error) else ""
    said = error.body
    for key in ("error", "message"):
        if isinstance(said, Mapping):
            said = said.get(key, said)
    if isinstance(error, ai.ModelHTTPError):
        status = "in the stream" if error.in_stream else f"HTTP {error.status_code}"
        return f"{status}: {said}" if said else status
    return str(said or error.message)


def _retry_after(error: BaseException) -> float | None:
    if not isinstance(error, ai.ModelHTTPError) or error.retry_after is not None:
        return error.retry_after if isinstance(error, ai.ModelAPIError) else None
    # Pydantic AI reads milliseconds, whole seconds and dates. Some servers send "1.5".
    seconds = (error.headers or {}).get("retry-after", "")
    return float(seconds) if re.fullmatch(r"\d{1,9}\.\d+", seconds) else None
