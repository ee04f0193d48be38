"""A researcher that fans questions out to sub-agents, and keeps a reviewer as a companion.

    helix chat examples/researcher.py:researcher

It answers from the Markdown and text files under the current folder.
"""

from pathlib import Path

from helix_temporal import Agent, tool

MODEL = "anthropic:claude-sonnet-4-6"
MOST_LINES = 40


@tool(idempotent=True)
def search(words: str) -> list[str]:
    """Find the lines that have all of these words, each with its file and number."""
    wanted = words.lower().split()
    files = sorted(p for suffix in ("md", "txt") for p in Path().rglob(f"*.{suffix}"))
    return [
        f"{path}:{number}: {line.strip()}"
        for path in files
        if path.is_file() and not any(part.startswith(".") for part in path.parts)
        for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), 1)
        if all(word in line.lower() for word in wanted)
    ][:MOST_LINES]


searcher = Agent(
    "searcher",
    model=MODEL,
    description="Answers one narrow question from the files, with its sources.",
    instructions="Search with a few words at a time. Answer briefly, and cite file and line.",
    tools=[search],
)

reviewer = Agent(
    "reviewer",
    model=MODEL,
    description="Criticises drafts, and remembers its earlier objections.",
    instructions="Name the claims that lack a source, and say whether earlier ones were mended.",
)

researcher = Agent(
    "researcher",
    model=MODEL,
    instructions="Split the question, and give its parts to searchers in one step. Have a "
    "reviewer read your draft before you answer, and keep the same one for later questions.",
    subagents=[searcher],
    companions=[reviewer],
)
