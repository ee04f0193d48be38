"""Each mistake gets one line on stderr, with its code."""

import sys
from importlib.metadata import version

import pytest

from helix_workers.cli import COMMANDS
from helix_workers.cli.exit_codes import exit_status
from tests.support.commands import EXPENSES, finished


def assert_one_line(command, words, code):
    assert (command.status, command.out) == (1, ""), command
    [line] = command.err.splitlines()
    assert line.startswith("error: ")
    assert words in line
    assert line.endswith(f"({code})")


async def test_a_wrong_model_name(project):
    run = await project.helix("run", "app.py", "hi", "--model", "opneai:gpt")
    assert_one_line(run, "Unknown model provider 'opneai'", "validation_error")


async def test_a_missing_key(project):
    worker = await project.helix("worker", EXPENSES)
    assert_one_line(worker, "ANTHROPIC_API_KEY is not set", "provider_authentication")


async def test_an_unreachable_temporal(bare_project, closed_port):
    run = await bare_project.helix("run", "app.py", "hi", "--temporal", closed_port)
    assert_one_line(run, f"Can't reach Temporal at {closed_port}", "framework_temporal_unavailable")


async def test_an_unreachable_store_without_its_password(project, closed_port):
    url = f"postgresql://me:hunter2@{closed_port}/db"
    chat = await project.helix("chat", "app.py", "--store", url)
    assert_one_line(chat, "Can't open the store", "state_store_unavailable")
    assert "hunter2" not in chat.err


async def test_an_app_that_raises(bare_project):
    (bare_project.folder / "app.py").write_text("import os\nos.environ['NO_SUCH_KEY']\n")
    run = await bare_project.helix("run", "app.py", "hi")
    assert_one_line(run, "app.py:2: KeyError: 'NO_SUCH_KEY'", "validation_error")


async def test_a_workspace_for_an_agent_that_has_none(bare_project):
    chat = await bare_project.helix("chat", "app.py", "--workspace", ".")
    assert_one_line(chat, "has no workspace", "validation_error")


async def test_an_unknown_agent(bare_project):
    run = await bare_project.helix("run", "app.py", "hi", "--agent", "eco")
    assert_one_line(run, "no agent 'eco'. It has: echo.", "validation_unknown_agent")


async def test_another_agents_session(project):
    await project.helix("run", "app.py", "hi", "--session", "s")
    project.write_app("agent = Agent('other', model=ScriptedModel(echo))")
    chat = await project.helix("chat", "app.py", "--session", "s")
    assert_one_line(chat, "belongs to agent 'echo'", "validation_error")


async def test_input_that_is_not_text(bare_project):
    run = await bare_project.helix("run", "app.py", "-", stdin=b"caf\xe9 au lait")
    assert_one_line(run, "not UTF-8", "validation_error")


def test_an_unexpected_exception(capsys):
    assert exit_status(lambda: {}["key"]) == 1
    assert capsys.readouterr().err == "error: Unexpected KeyError: 'key' (framework_internal)\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["walk"],
        ["run", "app.py"],
        ["run", "app.py", " "],
        ["run", "app.py", "--jsno"],
        ["run", "app.py", "--sesion", "s", "hi"],
        ["run", "app.py", "hi", "there"],
        ["worker", "app.py", "--version"],
        ["sessions", "walk"],
        ["run", "app.py", "hi", "--workspace", "no such folder"],
        ["sessions", "approve", "s"],
        ["sessions", "list", "--limit", "0"],
        ["sessions", "list", "--status", "asleep"],
        ["sessions", "resume", "s", "--jsno"],
        ["sessions", "branch", "s", "--checkpoint", "c", "--messages", "1"],
        ["sessions", "export", "s", "--checkpoint", "c"],
        ["sessions", "prune"],
        ["sessions", "prune", "--older-than", "30"],
        ["sessions", "prune", "--older-than", "6m"],
        ["sessions", "answer", "s", "c"],
        ["sessions", "answer", "s", "c", "--jsno"],
        ["sessions", "answer", "s", "c", "yes", "--error", "no"],
    ],
    ids=" ".join,
)
def test_bad_usage_exits_2(in_process, arguments):
    status, out, err = in_process(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_version_before_a_command_is_the_packages(in_process):
    assert in_process("--version") == (0, f"{version('helix-temporal')}\n", "")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(in_process, command):
    status, out, _ = in_process(command, "--help")
    assert status == 0
    assert f"helix {command}" in out


async def test_help_imports_no_command_and_no_provider(tmp_path):
    script = (
        "import atexit, sys; from helix_workers.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    shown = await finished(sys.executable, "-c", script, "--help", cwd=tmp_path)

    assert all(command in shown.out for command in COMMANDS)
    heavy = {"pydantic_ai", "asyncpg", "helix_workers.cli.commands"}
    heavy |= {f"helix_workers.cli.{name}" for name in COMMANDS}
    assert not heavy & set(shown.err.split())
