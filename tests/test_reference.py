"""The reference pages are complete: they have every setting, command and route."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

import helix_workers
from helix_activities.runtime.timing import Timing, variable_of
from helix_temporal.config.settings import Settings
from helix_temporal.engine.options import ConnectOptions
from helix_workers.cli import COMMANDS
from helix_workers.cli.deploy import deploy
from helix_workers.cli.memory import memory
from helix_workers.cli.schedules import schedules
from helix_workers.cli.sessions import sessions
from helix_workers.server import create_app
from tests.support.howtos import DOCS


def page(name):
    return (DOCS / "reference" / name).read_text()


def test_every_setting_is_listed():
    source = "".join(path.read_text() for path in Path(helix_workers.__file__).parent.rglob("*.py"))
    names = {
        *ConnectOptions.__annotations__,
        *(f"HELIX_{name.upper()}" for name in Settings.model_fields),
        *(variable_of(setting) for setting in fields(Timing)),
        *re.findall(r'"(HELIX_\w+)"', source),
    }

    assert names - set(re.findall(r"`(\w+?)(?:`|=|__)", page("settings.md"))) == set()


def test_every_command_is_listed():
    assert set(re.findall(r"(?m)^\| \[`helix ([\w-]+)`", page("cli.md"))) == set(COMMANDS)


@pytest.mark.parametrize(
    "group", [deploy, memory, schedules, sessions], ids=lambda app: app.name[0]
)
def test_every_subcommand_is_listed(group):
    section = page("cli.md").split(f"\n## `helix {group.name[0]}`")[1].split("\n## ")[0]
    commands = {name for name in group if not name.startswith("-")}

    assert commands
    assert commands - set(re.findall(r"`([\w-]+)[ `]", section)) == set()


def test_the_routes_are_those_of_the_server():
    listed = re.findall(r"`(GET|POST|DELETE) (/[^`]*)`", page("server.md"))
    served = create_app(lambda: None).openapi()["paths"]

    assert {(method, "/api" + re.sub(r"[A-Z]+", "*", path)) for method, path in listed} == {
        (method.upper(), re.sub(r"{\w+}", "*", path)) for path in served for method in served[path]
    }
