"""From what a user writes as `model=` to a model, or to a clear refusal."""

import subprocess
import sys

import pytest

from helix_temporal.core.errors import HelixError
from helix_temporal.models import resolve_model
from tests.support.wire import ANTHROPIC, CHAT, RESPONSES


def refusal(model):
    with pytest.raises(HelixError) as raised:
        resolve_model(model)
    assert "\n" not in raised.value.message
    assert not raised.value.retryable
    assert raised.value.__context__ is None
    return raised.value


def test_importing_the_package_loads_no_provider_sdk():
    program = "import sys, helix_temporal.models; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pydantic_ai", "openai", "anthropic"} & set(loaded)


@pytest.mark.parametrize(
    ("name", "form"), [(RESPONSES, "responses"), (CHAT, "chat"), (ANTHROPIC, "anthropic")]
)
async def test_the_prefix_picks_the_format(wire, ask, name, form):
    wire.script("Hello")
    model = resolve_model(name)
    await ask(model)
    assert model.name == name
    assert [(r.format, r.body["model"]) for r in wire.requests] == [(form, name.split(":")[1])]


def test_a_helix_model_is_returned_as_it_is():
    model = resolve_model(CHAT)
    assert resolve_model(model) is model


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("nobody:large", "Unknown model provider 'nobody'"),
        ("large", "needs a provider and a name"),
        ("openai:", "needs a provider and a name"),
        ("", "needs a provider and a name"),
        (42, "type int is not a model"),
        (None, "type NoneType is not a model"),
    ],
)
def test_something_that_names_no_model_is_refused(model, words):
    error = refusal(model)
    assert error.code == "validation_error"
    assert words in error.message


def test_a_missing_sdk_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "groq", None)
    error = refusal("groq:llama")
    assert error.code == "validation_error"
    assert "pydantic-ai-slim[groq]" in error.message


@pytest.mark.parametrize("value", [None, "", "clé"])
@pytest.mark.parametrize(
    ("model", "variable"), [(RESPONSES, "OPENAI_API_KEY"), (ANTHROPIC, "ANTHROPIC_API_KEY")]
)
def test_a_missing_or_unusable_key_names_its_variable(monkeypatch, model, variable, value):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv(variable)
    if value is not None:
        monkeypatch.setenv(variable, value)
    error = refusal(model)
    assert error.code == "provider_authentication"
    assert variable in error.message


def test_another_providers_missing_key_names_its_variable(monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    error = refusal("deepseek:deepseek-chat")
    assert error.code == "provider_authentication"
    assert "DEEPSEEK_API_KEY" in error.message


@pytest.mark.parametrize("url", ["", "127.0.0.1:8000/v1", "http://me:hunter2@127.0.0.1:port"])
def test_a_malformed_base_url_is_named_but_not_quoted(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    error = refusal(CHAT)
    assert "OPENAI_BASE_URL" in error.message
    assert "hunter2" not in error.message


async def test_a_local_server_needs_no_key(monkeypatch, wire, ask):
    monkeypatch.delenv("OPENAI_API_KEY")
    wire.script("Hello")
    assert (await ask(CHAT)).message.text == "Hello"


async def test_a_newline_after_a_key_is_ignored(monkeypatch, wire, ask):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-a-file\n")
    wire.script("Hello")
    await ask(ANTHROPIC)
    assert any(value.endswith("from-a-file") for value in wire.requests[0].headers.values())
