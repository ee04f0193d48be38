"""Every field of `Timing` is a flag and a variable."""

from dataclasses import fields

import pytest

from helix_activities import WorkerContext
from helix_temporal import Agent, HelixError
from helix_temporal.testing import ScriptedModel
from helix_workers import HelixPlugin, Timing, Worker, cli, local
from helix_workers.cli.timing_flags import timing_of
from helix_workers.testing import in_process as served_in_process

AGENTS = [Agent("a", model=ScriptedModel())]
VALUES = {setting.name: n for n, setting in enumerate(fields(Timing), 11)}


@pytest.fixture
def variables(monkeypatch):
    for name, value in VALUES.items():
        monkeypatch.setenv(f"HELIX_{name.upper()}", str(value))


def parsed(*arguments):
    return timing_of(cli._app().parse_args(arguments)[1].arguments["timing"])


@pytest.mark.parametrize("command", ["worker", "serve", "dev", "chat", "run"])
def test_a_flag_comes_first_and_then_its_variable(variables, command):
    arguments = [command, "app.py", *(["go"] if command == "run" else [])]
    flags = [f"--{name.replace('_', '-')}=7" for name in VALUES]

    assert parsed(*arguments) == Timing(**VALUES)
    assert parsed(*arguments, *flags) == Timing(**dict.fromkeys(VALUES, 7))


@pytest.mark.parametrize(
    "bad", ["--retry-timeout=0", "--grace=inf", "--model-attempts=many", "--model-attempts=2.5"]
)
def test_a_bad_flag_is_a_usage_error(in_process, bad):
    status, _, err = in_process("worker", "app.py", bad)

    assert (status, bad.partition("=")[0] in err) == (2, True)


async def test_the_variables_count_where_no_timing_is_given(
    variables, monkeypatch, temporal_address
):
    seen, construct = [], WorkerContext.__init__

    def spy(self, agents, timing):
        seen.append(timing)
        construct(self, agents, timing)

    monkeypatch.setattr(WorkerContext, "__init__", spy)
    Worker(AGENTS)
    HelixPlugin(AGENTS)
    Worker(AGENTS, timing=Timing())
    monkeypatch.delenv("HELIX_GRACE")
    async with local(AGENTS, temporal=temporal_address, store="memory"), served_in_process(AGENTS):
        pass

    given, in_local = Timing(**VALUES), Timing(**VALUES | {"grace": 5})
    assert seen == [given, given, Timing(), in_local, Timing(model_attempts=8)]


@pytest.mark.parametrize("text", ["1h", "0", "-1", "nan", "1e9"])
def test_a_bad_variable_is_refused_by_name(monkeypatch, text):
    monkeypatch.setenv("HELIX_RETRY_TIMEOUT", text)

    with pytest.raises(HelixError, match="HELIX_RETRY_TIMEOUT") as refusal:
        Worker(AGENTS)

    assert refusal.value.code == "validation_error"


def test_positional_arguments_keep_their_places():
    assert Timing(1, 2, 3, 4, 5) == Timing(
        heartbeat_timeout=1, queue_timeout=2, model_attempts=3, retry_delay=4, grace=5
    )
