"""The docs stay true: their table of codes, their links, and the README's program."""

import os
import re
import subprocess
import sys
from pathlib import Path

from helix_temporal import ErrorCode
from helix_temporal.core.messages import CallError
from tests.support.wire import Call, Reply, Wire

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_table_of_codes_is_complete():
    listed = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/reference/errors.md").read_text(), re.MULTILINE
    )

    assert sorted(listed) == sorted([*ErrorCode, *CallError])


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    def links(page):
        targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
        return {(page.parent / target).resolve() for target in targets}

    assert [link for page in PAGES for link in links(page) if not link.exists()] == []
    assert set(PAGES[1:]) <= links(PAGES[0])


def test_the_readme_s_program_runs(tmp_path, temporal_address):
    program = re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    (tmp_path / "billing.py").write_text(program)

    with Wire(Reply(Call("record_credits", {"amount": 5})), "Credited.") as wire:
        env = {**os.environ, **wire.env, "HELIX_TEMPORAL": temporal_address}
        printed = subprocess.check_output([sys.executable, "billing.py"], cwd=tmp_path, env=env)

    assert printed.decode() == "Credited.\ncompleted {'credits': 5}\n"
