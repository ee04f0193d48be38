"""What the rules need to know about a worker and its agents, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from helix_temporal.core.deployment import unknown_agent
from helix_temporal.core.session.records import Route
from helix_temporal.core.session.usage_limits import Limits


@dataclass(frozen=True)
class AgentPolicy:
    """An agent's definition, without its code."""

    max_steps: int
    has_output: bool = False
    has_state: bool = False
    has_stop_when: bool = False
    limits: Limits | None = None
    has_rate_limit: bool = False
    has_workspace: bool = False


@dataclass(frozen=True)
class Policy:
    """A worker's agents by name, and its settings."""

    agents: Mapping[str, AgentPolicy]
    model_attempts: int | None
    successors: Mapping[str, Route] = field(default_factory=dict)
    """While the worker's version is migrating, where each agent's runs move to."""
    retry_timeout: float | None = None
    retry_delay: float = 0.5
    skips_backoff: bool = False
    """The engine retries at once, as the test kit's does."""
    routes: Mapping[str, Route] = field(default_factory=dict)
    """Where the worker's version runs each agent."""

    def agent(self, name: str) -> AgentPolicy:
        """Raises if the worker doesn't serve the agent."""
        if name not in self.agents:
            raise unknown_agent(name, list(self.agents))
        return self.agents[name]
