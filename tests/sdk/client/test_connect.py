"""Settings, and what `connect` says when a service isn't there."""

import subprocess
import sys

import pytest

from helix_temporal import HelixError, connect
from helix_temporal.config.settings import Settings


async def refusal(**options):
    with pytest.raises(HelixError) as raised:
        async with connect(**options):
            pass
    assert "\n" not in raised.value.message
    return raised.value


def test_arguments_come_before_variables_and_variables_before_defaults(monkeypatch):
    monkeypatch.setenv("HELIX_APP", "from-env")
    monkeypatch.setenv("HELIX_STORE", "postgres")
    monkeypatch.setenv("HELIX_LIMITS__NESTING", "7")

    settings = Settings.resolve(app="given", store=None)

    assert (settings.app, settings.store, settings.temporal) == ("given", "postgres", None)
    assert settings.limits.nesting == 7


async def test_a_bad_setting_is_named(monkeypatch):
    assert "no option 'stor'" in (await refusal(stor="sqlite")).message
    monkeypatch.setenv("HELIX_LIMITS__NESTING", "deep")
    assert "HELIX_LIMITS__NESTING" in (await refusal()).message


async def test_an_unreachable_temporal_is_named(sqlite_url, closed_port):
    error = await refusal(temporal=closed_port, store=sqlite_url)

    assert error.code == "framework_temporal_unavailable"
    assert closed_port in error.message


async def test_temporal_s_own_variables_are_honoured(monkeypatch, sqlite_url, temporal_address):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "no-such-namespace")

    assert "no-such-namespace" in (await refusal(store=sqlite_url)).message


async def test_an_unreachable_store_is_named_without_its_password(closed_port):
    error = await refusal(store=f"postgresql://me:hunter2@{closed_port}/db")

    assert (error.code, error.retryable) == ("state_store_unavailable", True)
    assert f"me:***@{closed_port}" in error.message
    assert "hunter2" not in error.message


def test_a_process_that_only_starts_sessions_loads_no_provider_sdk():
    code = (
        "import sys; from helix_temporal import Agent, connect; Agent('a', model='openai:x');"
        "print({'pydantic_ai', 'openai', 'anthropic', 'helix_workers'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
