"""The docs stay true: their table of codes, their links and index, and their programs."""

import os
import re
from pathlib import Path

from helix_temporal import ErrorCode
from helix_temporal.core.messages import CallError
from tests.support.howtos import DOCS, opening_blocks, python_blocks
from tests.test_howtos import PRINTED

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]


def test_the_table_of_codes_is_complete():
    listed = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/reference/errors.md").read_text(), re.MULTILINE
    )

    assert sorted(listed) == sorted([*ErrorCode, *CallError])


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The page's headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {os.path.relpath(target, page.parent)}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]

    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"

    assert set(PAGES) - {target for target, _ in links(index)} <= {README, index}


def test_the_index_calls_each_page_by_its_title():
    entries = re.findall(r"^\| \[(.*?)\]\((.*?\.md)\)", prose(DOCS / "README.md"), re.MULTILINE)
    titles = {path: (DOCS / path).read_text().splitlines()[0] for _, path in entries}

    assert {path: f"# {name}" for name, path in entries} == titles


def test_every_how_to_opens_with_a_program_and_every_program_has_a_test():
    tests = [path.read_text() for path in (ROOT / "tests").rglob("test_*.py")]
    runners = "".join(test for test in tests if re.search(r"(?m)^from .*howtos .*run_howto", test))
    run = {*PRINTED, *re.findall(r'(?:run_howto|python_blocks)\(\s*"(.*?)"', runners)}
    pages = {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")}
    howtos = {page for page in pages if page.startswith("how-to/")}
    programs = {page for page in pages if "asyncio.run(" in "".join(python_blocks(page))}

    assert {page for page in howtos if not opening_blocks(page)} == set()
    assert (howtos | programs) - run == set(), "Add it to tests/test_howtos.py."
