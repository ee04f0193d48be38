"""What APP may be, and what is said when it is wrong."""

import sys
from pathlib import Path

import pytest

from helix_temporal import HelixError
from helix_workers.cli.load_app import load_agent, load_agents

TWO = """\
from helix_temporal import Agent
first = alias = Agent("a", model="openai:x")
second = Agent("b", model="openai:x")
both = [first, second]
mixed = [first, 3]
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in repr(vars(module).get("__spec__") if module else ""):
            del sys.modules[name]


def write(name, source):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(source)


def refusal(spec, **options):
    with pytest.raises(HelixError) as raised:
        load_agent(spec, **options)
    return raised.value.message


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("desk/team.py", ["a", "b"]),
        ("desk/team.py:second", ["b"]),
        ("desk/team.py:both", ["a", "b"]),
        ("desk.team:first", ["a"]),
        ("desk.team", ["a", "b"]),
    ],
)
def test_each_form_names_its_agents(spec, names):
    write("desk/team.py", TWO)
    assert [agent.name for agent in load_agents(spec)] == names


def test_a_file_imports_its_siblings():
    write("desk/team.py", TWO)
    write("desk/my app.py", "from team import second")
    assert load_agent("desk/my app.py").name == "b"


def test_a_file_named_like_a_loaded_module_does_not_replace_it():
    write("json.py", TWO)
    assert load_agent("json.py:first").name == "a"
    assert hasattr(sys.modules["json"], "dumps")


def test_one_of_several_agents_is_chosen_by_name_and_given_another_model():
    write("team.py", TWO)
    agent = load_agent("team.py", name="b", model="anthropic:y")
    assert (agent.name, agent.model) == ("b", "anthropic:y")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("team.py", "has several agents. Choose one with --agent: a, b."),
        ("team.py:third", "no variable 'third'. Its agents are in: first, alias, second, both."),
        ("team.py:mixed", "team.py:mixed is not an Agent or a list of them."),
        ("taem.py", "There is no Python file 'taem.py'."),
        ("desk/", "There is no Python file 'desk/'."),
        ("", "There is no Python file ''."),
        ("no_such.team:first", "There is no module 'no_such.team'"),
    ],
)
def test_a_wrong_name_says_what_there_is(spec, words):
    write("team.py", TWO)
    assert words in refusal(spec)


@pytest.mark.parametrize("spec", ["broken.py", "broken:agent"])
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", "defines no Agent."),
        ("x = 1\ndef (", "broken.py:2: SyntaxError"),
        ("import no_such", "broken.py:1: ModuleNotFoundError: No module named 'no_such'"),
        ("import json\njson.loads('{')", "broken.py:2: JSONDecodeError"),
        ("import sibling", "sibling.py:1: ZeroDivisionError"),
        ("raise SystemExit(3)", "broken.py:1: SystemExit: 3"),
        ("from helix_temporal import *\nAgent('a', model='')", "broken.py:2: Agent 'a' needs"),
    ],
)
def test_a_broken_app_is_reported_at_the_users_own_line(spec, source, words):
    write("sibling.py", "1 / 0")
    write("broken.py", source)
    assert words in refusal(spec)
