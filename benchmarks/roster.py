"""Who takes part in the race. Each has a short name, for the command line and the saved figures."""

from typing import Literal, NamedTuple


class Entry(NamedTuple):
    title: str
    kind: Literal["helix", "temporal peer", "local temporal peer", "other peer", "floor"]
    module: str
    """In `benchmarks.contenders`."""
    variant: str = ""


ROSTER = {
    "helix": Entry("Helix", "helix", "helix", "temporal"),
    "helix-local": Entry("Helix, `local=True`", "helix", "helix", "temporal local"),
    "pydantic": Entry("Pydantic AI on Temporal", "temporal peer", "pydantic_ai_temporal"),
    "pydantic-local": Entry(
        "Pydantic AI on Temporal, local tools",
        "local temporal peer",
        "pydantic_ai_temporal",
        "local",
    ),
    "openai": Entry("OpenAI Agents on Temporal", "temporal peer", "openai_agents_temporal"),
    "openai-local": Entry(
        "OpenAI Agents on Temporal, local activities",
        "local temporal peer",
        "openai_agents_temporal",
        "local",
    ),
    "harness": Entry("Temporal Agent Harness", "temporal peer", "agent_harness"),
    "harness-local": Entry(
        "Temporal Agent Harness, local activities", "local temporal peer", "agent_harness", "local"
    ),
    "bare-one": Entry("bare Temporal, one activity", "floor", "bare_temporal", "1"),
    "bare-two": Entry("bare Temporal, two activities", "floor", "bare_temporal", "2"),
    "bare-local": Entry("bare Temporal, two local activities", "floor", "bare_temporal", "2 local"),
    "helix-dbos": Entry("Helix, `dbos`", "helix", "helix", "dbos"),
    "pydantic-dbos": Entry("Pydantic AI on DBOS", "other peer", "pydantic_ai_dbos"),
    "helix-process": Entry("Helix, `process`", "helix", "helix", "process"),
    "langgraph": Entry("LangGraph on Postgres", "other peer", "langgraph_postgres"),
}


def of_kind(*kinds):
    return [name for name, entry in ROSTER.items() if entry.kind in kinds]


PLACEMENTS = ("helix", "helix-local")
PEERS = of_kind("temporal peer", "local temporal peer", "other peer")
