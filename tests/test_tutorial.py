"""A reader who follows the tutorial sees what it shows.

The test saves the page's files, types its commands into two terminals, and waits for the output
that stands under each. The provider is the stand-in, and Helix comes from this environment.
"""

import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.support.commands import HELIX, started, until
from tests.support.howtos import DOCS
from tests.support.wire import Call, Reply, Wire

PROGRAMS = {"helix": [HELIX], "pytest": [Path(pytest.__file__).with_name("__main__.py")]}
PAUSED = 3


def model(request):
    """Replies as the page's model did, to the end of what it was last told."""
    last = request.conversation[-1].text
    replies = {
        "Please refund it.": Reply(Call("look_up", {"order": "A-1"})),
        "delivered broken": Reply(Call("refund", {"order": "A-1"})),
        "Where is order A-2?": Reply(Call("look_up", {"order": "A-2"})),
        "on its way": "Your notebook is on its way.",
        "Please send it again.": Reply(Call("send_replacement", {"order": "A-2"})),
        "unknown": "I asked for a replacement, but I couldn't confirm that it was sent.",
        "Refunded A-1.": "I have refunded your lamp.",
    }
    [reply] = [reply for words, reply in replies.items() if words in last]
    return f"{reply} The Lamp Shop" if "The Lamp Shop" in str(request.body["system"]) else reply


class Shell:
    """A terminal, with as much of a shell as the page uses."""

    def __init__(self, folder, env, stack):
        self.folder, self._stack = folder, stack
        self.env = env | {"PYTEST_ADDOPTS": ""}  # Ours would change what the page's pytest prints.
        self.jobs = {}
        self._latest = self._foreground = self._file = None

    async def type(self, line):
        await self.prompt()
        self._latest = self._file = None
        match shlex.split(line.removeprefix("uv run ")):
            case ["uv", "sync"] | ["source", ".venv/bin/activate"]:
                assert (self.folder / "pyproject.toml").exists()
            case ["cd", folder]:
                self.folder = (self.folder / folder).resolve()
            case ["export", setting]:
                self.env = self.env | dict([setting.split("=")])
            case ["cat", name]:
                self._file = self.folder / name
            case ["kill", "-9", job]:
                await self._kill(job, signal.SIGKILL, status=-signal.SIGKILL)
            case ["kill", job]:
                await self._kill(job, signal.SIGTERM, status=0)
            case [*words, "&", variable]:
                self.jobs["$" + variable.removesuffix("=$!")] = await self._start(*words)
            case words:
                expected = PAUSED if words[:2] == ["helix", "run"] else 0
                self._foreground = await self._start(*words), expected

    async def shows(self, text):
        """Wait until the latest command has printed these lines, in which `...` is anything."""
        if self._file:
            await until(lambda: self._file.exists() and self._file.read_text())
            assert self._file.read_text() == text
            return
        for line in text.splitlines():
            pattern = ".*".join(map(re.escape, line.split("...")))
            await self._prints(re.compile(f"^{pattern}$", re.MULTILINE))

    async def prompt(self):
        """Wait for the command in the foreground to end as it should."""
        if self._foreground:
            command, expected = self._foreground
            assert (await command.ends()).status == expected, command

    async def _prints(self, pattern):
        command = self._latest

        def is_printed():
            return pattern.search(command.out) or pattern.search(command.err)

        await until(lambda: is_printed() or command.status is not None, command)
        if not is_printed():
            await command.ends()
        assert is_printed(), f"{pattern.pattern} is not in {command}"

    async def _start(self, program, *arguments):
        words = arguments if program == "python" else [*PROGRAMS[program], *arguments]
        command = started(*words, cwd=self.folder, env=self.env)
        self._latest = await self._stack.enter_async_context(command)
        return self._latest

    async def _kill(self, job, number, status):
        command = self.jobs.pop(job)
        command.process.send_signal(number)
        assert (await command.ends()).status == status, command


def edit(file, diff):
    old, new = ("".join(re.findall(rf"(?m)^[{sign}](.*\n)", diff)) for sign in "-+")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


async def test_the_tutorial_goes_as_written(tmp_path, stack):
    page = (DOCS / "start/tutorial.md").read_text()
    blocks = re.findall(r"```(python|diff|console)\n(?:# ([^\n]*)\n)?(.*?)```", page, re.DOTALL)
    clone, shop = tmp_path / "helix", tmp_path / "shop"
    clone.mkdir()
    wire = stack.enter_context(Wire(model))
    # A shorter lease, so that the killed worker is missed sooner.
    first = Shell(clone, {"ANTHROPIC_BASE_URL": wire.url, "HELIX_HEARTBEAT_TIMEOUT": "2"}, stack)
    second = Shell(shop, {}, stack)

    for language, title, text in blocks:
        if language == "python":
            (shop / title).write_text(text)
        elif language == "diff":
            edit(shop / title, text)
        else:
            shell = {"": first, "Terminal 2": second}[title]
            for command, output in re.findall(r"(?m)(?:^\$ (.*)\n)?((?:^[^$].*\n)*)", text):
                if command:
                    await shell.type(command)
                if output:
                    await shell.shows(output)
    await second.prompt()

    assert (shop / "parcels.txt").read_text() == "A-2\n"
    assert (first.jobs, wire.rejections) == ({}, [])
