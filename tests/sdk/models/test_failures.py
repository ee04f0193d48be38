"""Failed requests: their codes, what is retried, and what their messages give away."""

import base64
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count

import pytest

from helix_temporal.core.errors import ProviderError
from helix_temporal.models import resolve_model
from tests.support.sample_secrets import SECRET_VARIABLES, SECRETS
from tests.support.wire import (
    ANTHROPIC,
    CHAT,
    MODELS,
    RESPONSES,
    Call,
    HttpError,
    Reply,
    StreamError,
    Thinking,
    Wire,
)


@pytest.fixture
def fail(wire, ask):
    """The error from one request, which the SDK must not have retried."""

    async def fail(model, answer):
        wire.requests.clear()
        wire.script(answer, "A retry would get this.")
        with pytest.raises(ProviderError) as raised:
            await ask(model)
        assert len(wire.requests) == 1
        assert "\n" not in raised.value.message
        assert raised.value.__cause__ is raised.value.__context__ is None
        return raised.value

    return fail


STATUSES = [
    (400, "provider_bad_request", False),
    (401, "provider_authentication", False),
    (402, "provider_quota_exceeded", False),
    (403, "provider_authentication", False),
    (404, "provider_model_not_found", False),
    (405, "provider_bad_request", False),
    (408, "provider_network", True),
    (409, "provider_server_error", True),
    (413, "provider_context_overflow", False),
    (429, "provider_rate_limited", True),
    (500, "provider_server_error", True),
    (502, "provider_server_error", True),
    (503, "provider_overloaded", True),
    (529, "provider_overloaded", True),
]


async def test_each_status_has_its_code(fail, model):
    for status, code, retryable in STATUSES:
        error = await fail(model, HttpError(status, "Two\nlines."))
        assert (status, error.code, error.retryable) == (status, code, retryable)
        assert f"HTTP {status}: Two lines." in error.message


@pytest.mark.parametrize(
    ("name", "answer", "code"),
    [
        (CHAT, HttpError(429, code="insufficient_quota"), "quota_exceeded"),
        (RESPONSES, HttpError(429, code="insufficient_quota"), "quota_exceeded"),
        (RESPONSES, Reply(StreamError(code="insufficient_quota")), "quota_exceeded"),
        (ANTHROPIC, HttpError(400, "Your credit balance is too low."), "quota_exceeded"),
        (CHAT, HttpError(400, code="context_length_exceeded"), "context_overflow"),
        (CHAT, HttpError(400, "request exceeds the available context size"), "context_overflow"),
        (RESPONSES, Reply(StreamError(code="context_length_exceeded")), "context_overflow"),
        (ANTHROPIC, HttpError(400, "prompt is too long: 9 tokens > 8"), "context_overflow"),
        (ANTHROPIC, HttpError(400, "`max_tokens` exceed context limit"), "context_overflow"),
        (CHAT, HttpError(400, code="content_filter"), "content_filter"),
        (RESPONSES, Reply(StreamError(code="bio_policy")), "content_filter"),
        (RESPONSES, Reply(StreamError(code="image_content_policy_violation")), "content_filter"),
        (RESPONSES, Reply(StreamError(code="image_too_large")), "bad_request"),
        (RESPONSES, Reply(StreamError(code="data_residency_mismatch")), "bad_request"),
        (ANTHROPIC, Reply(StreamError(400)), "bad_request"),
    ],
)
async def test_what_waiting_cannot_mend_is_not_retryable(fail, name, answer, code):
    error = await fail(name, answer)
    assert (error.code, error.retryable) == (f"provider_{code}", False)


async def test_a_provider_that_says_whether_to_retry_is_believed(fail, model):
    for status, hint, retryable in [(500, "false", False), (400, "true", True), (500, "?", True)]:
        error = await fail(model, HttpError(status, headers={"x-should-retry": hint}))
        assert (error.retryable, "Retry later" in error.message) == (retryable, retryable)


WAITS = [
    ({"retry-after": "7"}, 7),
    ({"retry-after": "1.5"}, 1.5),
    ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
    ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
    ({"retry-after": "soon"}, None),
    ({"retry-after": "-1"}, None),
]


async def test_the_wait_that_the_provider_asks_for_is_passed_on(fail, model):
    for headers, seconds in [({}, None), *WAITS]:
        assert (await fail(model, HttpError(429, headers=headers))).retry_after == seconds


async def test_the_wait_may_be_a_date(fail, model):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=10), usegmt=True)
    error = await fail(model, HttpError(503, headers={"retry-after": date}))
    assert round(error.retry_after / 3600) == 10


@pytest.mark.parametrize("before", [[], ["Hel"]])
@pytest.mark.parametrize(
    ("status", "code"), [(429, "rate_limited"), (500, "server_error"), (529, "overloaded")]
)
async def test_an_error_inside_a_stream_is_retryable(fail, model, before, status, code):
    error = await fail(model, Reply(*before, StreamError(status)))
    assert (error.code, error.retryable) == (f"provider_{code}", True)


async def test_an_unknown_error_inside_a_stream_is_retryable(fail):
    assert (await fail(RESPONSES, Reply("Hel", StreamError(code="novel")))).retryable


@pytest.mark.parametrize(("name", "last"), [(RESPONSES, 20), (CHAT, 8), (ANTHROPIC, 14)])
async def test_a_stream_cut_at_any_event_before_its_stop_is_retryable(wire, ask, name, last):
    model = resolve_model(name)
    parts = Thinking("Hmm"), "Hel", "lo", Call("add", {"a": 1})
    for events in count():
        wire.script(Reply(*parts, cut_after=events))
        try:
            reply = await ask(model)
            break
        except ProviderError as error:
            assert (error.code, error.retryable) == ("provider_stream_incomplete", True)
    assert events >= last
    assert (reply.message.text, reply.message.calls[0].arguments) == ("Hello", {"a": 1})


@pytest.mark.parametrize("events", [0, 3])
async def test_a_broken_connection_is_retryable(fail, model, events):
    error = await fail(model, Reply("a", "b", "c", cut_after=events, drop=True))
    assert (error.code, error.retryable) == ("provider_network", True)


async def test_a_server_that_is_down_is_retryable(monkeypatch, ask):
    with Wire() as gone:
        monkeypatch.setenv("OPENAI_BASE_URL", gone.env["OPENAI_BASE_URL"])
    with pytest.raises(ProviderError) as raised:
        await ask(CHAT)
    assert (raised.value.code, raised.value.retryable) == ("provider_network", True)


@pytest.mark.parametrize("name", MODELS)
async def test_secrets_that_the_provider_echoes_stay_out_of_the_error(
    monkeypatch, wire, fail, name
):
    for variable in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.setenv(variable, wire.env[variable].replace("//", "//me:hunter%402@"))
    login = base64.b64encode(b"me:hunter@2").decode()
    secrets = ["wire-openai-key", "wire-anthropic-key", "hunter@2", "hunter%402", login]
    error = await fail(name, HttpError(401, f"Wrong: {secrets}"))
    printed = "".join(traceback.format_exception(error))
    assert "Wrong: ['***'" in printed
    assert not [secret for secret in secrets if secret in printed]


@pytest.mark.parametrize(("text", "shown"), SECRETS.items())
async def test_every_kind_of_secret_stays_out_of_the_error(monkeypatch, fail, text, shown):
    for name, value in SECRET_VARIABLES.items():
        monkeypatch.setenv(name, value)

    assert f"(HTTP 400: {shown})" in (await fail(CHAT, HttpError(400, text))).message


async def test_a_placeholder_key_leaves_the_message_readable(monkeypatch, fail):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    assert "Unexpected key ***" in (await fail(CHAT, HttpError(401, "Unexpected key x"))).message


async def test_a_long_complaint_leaves_room_for_the_advice(fail):
    error = await fail(CHAT, HttpError(404, "no " * 10_000))
    assert error.message.endswith("Check the model's name and the base URL.")
