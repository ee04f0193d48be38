"""Helix's own metrics, recorded on the engine's meter and exported with the engine's."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, Self

from helix_temporal import Agent
from helix_temporal.core.errors import HelixError
from helix_temporal.core.messages import Usage
from helix_temporal.core.session.events import ToolEnd, agent_after
from helix_temporal.core.session.side_records import DeadLetterRecord
from helix_temporal.core.transaction.commit import Transaction

SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
"""The buckets of a histogram of durations."""

OK = "ok"
OTHER = "other"
"""The label for a name that the worker's code doesn't define, so input can't add a series."""


class Meter(Protocol):
    """Makes counters, which have `add`, and histograms, which have `record`."""

    def create_counter(self, name: str, description: str) -> Any: ...
    def create_histogram_float(self, name: str, description: str) -> Any: ...


class NoMeter:
    """A meter, and each of its instruments, where nothing is exported."""

    def _ignore(self, *args: object, **kwargs: object) -> Self:
        return self

    create_counter = create_histogram_float = add = record = _ignore


class Meters:
    """One worker's counters and histograms."""

    def __init__(self, meter: Meter, agents: Mapping[str, Agent]) -> None:
        counter, histogram = meter.create_counter, meter.create_histogram_float
        self._tools = {name: {s.name for s in each.tool_schemas} for name, each in agents.items()}
        self._requests = counter("helix_model_requests", "Requests to models")
        self._request_time = histogram("helix_model_request_seconds", "Time to a reply's end")
        self._tokens = counter("helix_model_tokens", "Tokens that models have reported")
        self._calls = counter("helix_tool_calls", "Calls that got their result")
        self._call_time = histogram("helix_tool_call_seconds", "Time in a tool's own code")
        self._runs = counter("helix_runs", "Runs that ended")
        self._run_time = histogram("helix_run_seconds", "Time from a run's start to its end")
        self._dead_letters = counter("helix_dead_letters", "Hook events that were set aside")

    @contextmanager
    def model_request(self, agent: Agent) -> Iterator[None]:
        """Count and time the request that the block makes."""
        began, outcome = time.monotonic(), "stopped"
        try:
            yield
            outcome = OK
        except Exception as error:
            outcome = (
                error.code if isinstance(error, HelixError) else HelixError.default_code
            ).value
            raise
        finally:
            labels = {"agent": agent.name, "outcome": outcome}
            self._requests.add(1, labels)
            self._request_time.record(time.monotonic() - began, labels)

    def spend(self, agent: Agent, usage: Usage) -> None:
        """Count a reply's tokens."""
        for field, tokens in vars(usage).items():
            if field.endswith("_tokens") and tokens > 0:
                labels = {"agent": agent.name, "kind": field.removesuffix("_tokens")}
                self._tokens.add(tokens, labels)

    @contextmanager
    def tool_body(self, agent: Agent, tool: str) -> Iterator[None]:
        """Time the tool that the block runs."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._call_time.record(time.monotonic() - began, {"agent": agent.name, "tool": tool})

    def _label(self, agent: str) -> str:
        return agent if agent in self._tools else OTHER

    def count(self, tx: Transaction) -> None:
        """Count the calls and runs that a committed transaction has ended, and its dead letters."""
        active = tx.before.active_agent
        for event in tx.events_since(0):
            active = agent_after(event, active)
            if isinstance(event, ToolEnd):
                agent = self._label(active)
                names = {event.name, event.name.removesuffix("__ask")}  # A durable tool's question.
                tool = event.name if names & self._tools.get(agent, set()) else OTHER
                outcome = event.error_code.value if event.error_code else OK
                self._calls.add(1, {"agent": agent, "tool": tool, "outcome": outcome})
        for record in tx.records.values():
            if isinstance(record, DeadLetterRecord):
                agent = self._label(record.agent or tx.session.agent)
                self._dead_letters.add(1, {"agent": agent, "hook": record.hook})
        for run in tx.ended_runs:
            agent = self._label(run.agent or tx.session.agent)
            labels = {"agent": agent, "outcome": run.status.value}
            self._runs.add(1, labels | {"code": run.error.code.value if run.error else ""})
            # The run may have started by another machine's clock.
            self._run_time.record(max((tx.now - run.started_at).total_seconds(), 0.0), labels)
