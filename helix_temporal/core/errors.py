"""Every way to fail, each with a code."""

from enum import StrEnum
from typing import ClassVar

from helix_temporal.core.serialization import Frozen, well_formed


class ErrorCode(StrEnum):
    """What went wrong. The first word is the category; `docs/reference/errors.md` explains each."""

    STATE_ALREADY_RUNNING = "state_already_running"
    STATE_APPLY_CONFLICT = "state_apply_conflict"
    STATE_BLOBS_ELSEWHERE = "state_blobs_elsewhere"
    STATE_CHECKPOINT_FOREIGN = "state_checkpoint_foreign"
    STATE_STEP_NOT_RECORDED = "state_step_not_recorded"
    STATE_CHECKPOINT_NOT_FOUND = "state_checkpoint_not_found"
    STATE_PROGRAM_MID_TURN = "state_program_mid_turn"
    STATE_COMMIT_STOPPED = "state_commit_stopped"
    STATE_CONCURRENCY_CONFLICT = "state_concurrency_conflict"
    STATE_FILE_NOT_FOUND = "state_file_not_found"
    STATE_DEPLOY_REFUSED = "state_deploy_refused"
    STATE_FORMAT_TOO_NEW = "state_format_too_new"
    STATE_HISTORY_INCOMPLETE = "state_history_incomplete"
    STATE_INVALID = "state_invalid"
    STATE_MEMORY_NOT_FOUND = "state_memory_not_found"
    STATE_NOTHING_TO_REPLAY = "state_nothing_to_replay"
    STATE_REPLAY_NOT_FOUND = "state_replay_not_found"
    STATE_RUN_NOT_FOUND = "state_run_not_found"
    STATE_RUN_SUPERSEDED = "state_run_superseded"
    STATE_SCHEDULE_EXISTS = "state_schedule_exists"
    STATE_SCHEDULE_NOT_FOUND = "state_schedule_not_found"
    STATE_SCHEMA_MISMATCH = "state_schema_mismatch"
    STATE_SESSION_EXISTS = "state_session_exists"
    STATE_SESSION_NOT_FOUND = "state_session_not_found"
    STATE_STORE_UNAVAILABLE = "state_store_unavailable"
    STATE_TOOL_GONE = "state_tool_gone"

    PROVIDER_AUTHENTICATION = "provider_authentication"
    PROVIDER_BAD_REQUEST = "provider_bad_request"
    PROVIDER_CONTENT_FILTER = "provider_content_filter"
    PROVIDER_CONTEXT_OVERFLOW = "provider_context_overflow"
    PROVIDER_MODEL_NOT_FOUND = "provider_model_not_found"
    PROVIDER_NETWORK = "provider_network"
    PROVIDER_OUTPUT_TRUNCATED = "provider_output_truncated"
    PROVIDER_OVERLOADED = "provider_overloaded"
    PROVIDER_QUOTA_EXCEEDED = "provider_quota_exceeded"
    PROVIDER_RATE_LIMITED = "provider_rate_limited"
    PROVIDER_REPLAY_DIVERGED = "provider_replay_diverged"
    PROVIDER_REFUSAL = "provider_refusal"
    PROVIDER_SERVER_ERROR = "provider_server_error"
    PROVIDER_STREAM_INCOMPLETE = "provider_stream_incomplete"
    PROVIDER_UNEXPECTED_STOP = "provider_unexpected_stop"

    FRAMEWORK_CANCELLED = "framework_cancelled"
    FRAMEWORK_CODEC_KEY = "framework_codec_key"
    FRAMEWORK_DEFINITION = "framework_definition"
    FRAMEWORK_DEPTH_LIMIT = "framework_depth_limit"
    FRAMEWORK_HANDOFF_LIMIT = "framework_handoff_limit"
    FRAMEWORK_EMBEDDED_SERVICE = "framework_embedded_service"
    FRAMEWORK_ENGINE_UNAVAILABLE = "framework_engine_unavailable"
    FRAMEWORK_FORCED_COMPLETION = "framework_forced_completion"
    FRAMEWORK_INTERNAL = "framework_internal"
    FRAMEWORK_INVALID_OUTPUT = "framework_invalid_output"
    FRAMEWORK_MAX_STEPS = "framework_max_steps"
    FRAMEWORK_NEEDS_TEMPORAL = "framework_needs_temporal"
    FRAMEWORK_NO_WORKER = "framework_no_worker"
    FRAMEWORK_PAYLOAD_VERSION = "framework_payload_version"
    FRAMEWORK_PROGRAM_FAILED = "framework_program_failed"
    FRAMEWORK_PROGRAM_LOST = "framework_program_lost"
    FRAMEWORK_PROGRAM_MISSING = "framework_program_missing"
    FRAMEWORK_PROGRAM_UNTESTED = "framework_program_untested"
    FRAMEWORK_SANDBOX_UNAVAILABLE = "framework_sandbox_unavailable"
    FRAMEWORK_SERVER_BUSY = "framework_server_busy"
    FRAMEWORK_START_REFUSED = "framework_start_refused"
    FRAMEWORK_TEMPORAL_UNAVAILABLE = "framework_temporal_unavailable"
    FRAMEWORK_TOOL_SOURCE = "framework_tool_source"
    FRAMEWORK_USAGE_LIMIT = "framework_usage_limit"
    FRAMEWORK_VERSION_MISMATCH = "framework_version_mismatch"
    FRAMEWORK_WORKFLOW_LOST = "framework_workflow_lost"
    FRAMEWORK_WRONG_ENGINE = "framework_wrong_engine"

    VALIDATION_ERROR = "validation_error"
    VALIDATION_FORBIDDEN = "validation_forbidden"
    VALIDATION_INPUT_DENIED = "validation_input_denied"
    VALIDATION_LIMIT_EXCEEDED = "validation_limit_exceeded"
    VALIDATION_OUTPUT_DENIED = "validation_output_denied"
    VALIDATION_UNAUTHENTICATED = "validation_unauthenticated"
    VALIDATION_UNKNOWN_AGENT = "validation_unknown_agent"

    @property
    def category(self) -> str:
        """`state`, `provider`, `framework` or `validation`."""
        return self.partition("_")[0]


MAX_MESSAGE_LENGTH = 2000


class Failure(Frozen):
    """An error as data: what a result, a stored run and a failed event all carry."""

    code: ErrorCode
    message: str
    retryable: bool = False

    @property
    def category(self) -> str:
        """The code's first word."""
        return self.code.category


class HelixError(Exception):
    """The one exception that Helix raises. `retryable` says whether the same call may yet work."""

    default_code: ClassVar[ErrorCode] = ErrorCode.FRAMEWORK_INTERNAL
    default_retryable: ClassVar[bool] = False

    def __init__(
        self, message: str, code: ErrorCode | None = None, *, retryable: bool | None = None
    ) -> None:
        # Messages quote input and travel through Temporal, so they are kept short and encodable.
        self.message = well_formed(message[:MAX_MESSAGE_LENGTH])
        self.code = code or self.default_code
        self.retryable = self.default_retryable if retryable is None else retryable
        super().__init__(self.message)

    @property
    def category(self) -> str:
        """The code's first word."""
        return self.code.category

    @property
    def failure(self) -> Failure:
        """This error as data."""
        return Failure(code=self.code, message=self.message, retryable=self.retryable)


class InvalidInputError(HelixError):
    """The caller passed something that can't be used."""

    default_code = ErrorCode.VALIDATION_ERROR


class LimitExceededError(InvalidInputError):
    """The input is past one of the documented limits."""

    default_code = ErrorCode.VALIDATION_LIMIT_EXCEEDED


class AgentAlreadyRunningError(HelixError):
    """The session has a run that is executing."""

    default_code = ErrorCode.STATE_ALREADY_RUNNING


class SessionNotFoundError(HelixError):
    """No session has this id."""

    default_code = ErrorCode.STATE_SESSION_NOT_FOUND


class RunSupersededError(HelixError):
    """A write named a run, or an attempt, that is no longer the live one."""

    default_code = ErrorCode.STATE_RUN_SUPERSEDED


class CommitStoppedError(HelixError):
    """A write asked to be refused if the session's run had been stopped, and it had."""

    default_code = ErrorCode.STATE_COMMIT_STOPPED


class LateAnswerDeliveryConflictError(HelixError):
    """A late answer that was to be delivered is unknown, or someone else delivered it first."""

    default_code = ErrorCode.STATE_CONCURRENCY_CONFLICT
    default_retryable = True


class HistoryIncompleteError(HelixError):
    """The whole history could not be read, so no model call is made."""

    default_code = ErrorCode.STATE_HISTORY_INCOMPLETE


class InvalidStoredStateError(HelixError):
    """Something in the store is missing or doesn't parse."""

    default_code = ErrorCode.STATE_INVALID


class StoreUnavailableError(HelixError):
    """The store didn't answer. A commit that raises this may still have landed."""

    default_code = ErrorCode.STATE_STORE_UNAVAILABLE
    default_retryable = True


class ProviderError(HelixError):
    """A model request failed. `retry_after` is the seconds that the provider asked to wait."""

    def __init__(
        self,
        message: str,
        code: ErrorCode | None = None,
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, code, retryable=retryable)
        self.retry_after = retry_after
