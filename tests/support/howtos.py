"""Runs the code that a page of the docs shows."""

import re
from pathlib import Path

from tests.support.commands import finished

DOCS = Path(__file__).parents[2] / "docs"


def python_blocks(page):
    """The page's Python code blocks, in order."""
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


async def run_howto(page, folder, env, blocks=slice(None)):
    """Run the page's blocks as one program, which must succeed, and give what it printed."""
    (folder / "howto.py").write_text("\n\n".join(python_blocks(page)[blocks]))
    program = await finished("howto.py", cwd=folder, env=env)
    assert program.status == 0, program
    return program.out
