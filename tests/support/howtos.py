"""Runs the code that a page of the docs shows."""

import re
from pathlib import Path

from tests.support.commands import finished

DOCS = Path(__file__).parents[2] / "docs"

_PYTHON = re.compile(r"```python\n(.*?)```", re.DOTALL)
_TEMPORAL_LOG = re.compile(r"\x1b\[2m\S+ .*temporalio_sdk_core.*\n")
"""Its SDK warns on stdout, as when a workflow is erased while its last task completes."""


def python_blocks(page):
    """The page's Python code blocks, in order."""
    return _PYTHON.findall((DOCS / page).read_text())


def opening_blocks(page):
    """The Python blocks before the page's first `##` heading."""
    opening, *_ = re.split(r"^## ", (DOCS / page).read_text(), flags=re.MULTILINE)
    return _PYTHON.findall(opening)


async def run_howto(page, folder, env, blocks=None):
    """Run the page's program, which must succeed, and give what it printed.

    The program is the blocks that the page opens with, or else all of them. `blocks` picks others.
    """
    code = python_blocks(page)[blocks] if blocks else opening_blocks(page) or python_blocks(page)
    (folder / "howto.py").write_text("\n\n".join(code))
    program = await finished("howto.py", cwd=folder, env=env)
    assert program.status == 0, program
    return _TEMPORAL_LOG.sub("", program.out)
