"""Which failures pass a request on to the next model, and what is raised when none is left."""

import pytest

from helix_temporal.core.errors import ErrorCode, HelixError, ProviderError
from helix_temporal.models import resolve_model
from helix_temporal.testing import ScriptedModel
from tests.support.wire import ANTHROPIC, CHAT, RESPONSES, HttpError, Reply, StreamError


def failing(code, **details):
    def fail(request):
        raise ProviderError(f"It was {code}.", ErrorCode(f"provider_{code}"), **details)

    return ScriptedModel(fail)


async def test_a_request_goes_down_the_chain_in_order(wire, ask, caplog):
    wire.script(HttpError(529), HttpError(401), "Hello")

    reply = await ask(resolve_model(ANTHROPIC, fallbacks=[RESPONSES, CHAT]))

    assert [request.format for request in wire.requests] == ["anthropic", "responses", "chat"]
    assert (reply.message.text, reply.message.provider["model"]) == ("Hello", "local")
    assert f"Model {RESPONSES} failed (provider_authentication)" in caplog.text


@pytest.mark.parametrize(
    "code", ["authentication", "quota_exceeded", "model_not_found", "server_error"]
)
async def test_a_model_that_is_shut_to_us_is_passed_over(ask, code):
    model = resolve_model(failing(code), fallbacks=[ScriptedModel("Hello")])

    assert (await ask(model)).message.text == "Hello"


@pytest.mark.parametrize(
    "code", ["bad_request", "content_filter", "context_overflow", "replay_diverged"]
)
async def test_a_request_that_the_first_model_refuses_goes_no_further(ask, code):
    spare = ScriptedModel("Hello")

    with pytest.raises(ProviderError) as raised:
        await ask(resolve_model(failing(code), fallbacks=[spare]))

    assert (raised.value.code, spare.requests) == (f"provider_{code}", [])


async def test_a_fallback_with_too_small_a_window_is_passed_over(ask):
    spares = [failing("context_overflow"), ScriptedModel("Hello")]
    model = resolve_model(failing("overloaded", retryable=True), fallbacks=spares)

    assert (await ask(model)).message.text == "Hello"


async def test_when_all_fail_the_retry_is_as_soon_as_any_allows(ask):
    spares = [
        failing("rate_limited", retryable=True, retry_after=30),
        failing("overloaded", retryable=True, retry_after=2),
    ]

    with pytest.raises(ProviderError) as raised:
        await ask(resolve_model(failing("quota_exceeded"), fallbacks=spares), attempt=2)

    error = raised.value
    assert (error.code, error.retryable, error.retry_after) == ("provider_rate_limited", True, 2)
    assert error.message == (
        "All 3 models failed. (1) It was quota_exceeded. (2) It was rate_limited. "
        "(3) It was overloaded."
    )


@pytest.mark.parametrize(
    ("second", "code"),
    [("model_not_found", "authentication"), ("context_overflow", "context_overflow")],
)
async def test_when_none_can_recover_there_is_no_retry(ask, second, code):
    with pytest.raises(ProviderError) as raised:
        await ask(resolve_model(failing("authentication"), fallbacks=[failing(second)]))

    assert (raised.value.code, raised.value.retryable) == (f"provider_{code}", False)


@pytest.mark.parametrize("error", [StreamError(503), StreamError(code="insufficient_quota")])
async def test_after_a_fragment_the_next_model_waits_for_the_next_attempt(wire, ask, deltas, error):
    wire.script(Reply("Half a", error))
    model = resolve_model(RESPONSES, fallbacks=[ScriptedModel("Whole")])

    with pytest.raises(ProviderError) as raised:
        await ask(model)
    assert raised.value.retryable
    assert deltas == [("text", "Half a")]

    assert (await ask(model, attempt=2)).message.text == "Whole"
    assert len(wire.requests) == 1


async def test_a_later_attempt_comes_round_to_the_first_model(ask):
    model = resolve_model(ScriptedModel("Back"), fallbacks=[failing("authentication")])

    assert (await ask(model, attempt=2)).message.text == "Back"


def test_a_fallback_that_names_no_model_is_refused_before_it_is_needed():
    with pytest.raises(HelixError, match="Unknown model provider 'nobody'"):
        resolve_model(ScriptedModel(), fallbacks=["nobody:large"])
