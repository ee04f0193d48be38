"""What a worker's activities work with: its agents, their models, and the store."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import cached_property, lru_cache
from typing import TypeVar
from uuid import uuid4

from helix_activities.runtime.background import BackgroundTasks
from helix_activities.runtime.early_attempts import EarlyAttempts
from helix_activities.runtime.hook_deliveries import HookDeliveries
from helix_activities.runtime.hooks import HookCaller
from helix_activities.runtime.metrics import Meters, NoMeter
from helix_activities.runtime.quick_tools import QuickTools
from helix_activities.runtime.rate_limiter import RateLimiter
from helix_activities.runtime.resources import Resources
from helix_activities.runtime.timing import Timing
from helix_activities.runtime.workspace_cache import Folders
from helix_temporal import Agent, SessionStore
from helix_temporal.core.deployment import unknown_agent
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.policy import AgentPolicy, Policy
from helix_temporal.core.rules.identity import Credentials
from helix_temporal.core.rules.tool_calls import CallAttempt
from helix_temporal.core.session.records import Route, SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.definitions.agent import name_of
from helix_temporal.definitions.handoffs import (
    check_setup_commands,
    check_states,
    check_targets,
    teams,
)
from helix_temporal.engine.credentials import Requester, open_credentials
from helix_temporal.engine.dispatcher import Dispatcher
from helix_temporal.models import Model, resolve_model
from helix_temporal.stores.queries.changes import ChangeMonitor

T = TypeVar("T")

CHECKS_PER_HEARTBEAT_TIMEOUT = 3


class WorkerContext:
    """Everything that a worker's activities share. `dispatcher` is set when the worker starts."""

    def __init__(self, agents: Sequence[Agent], timing: Timing) -> None:
        if not isinstance(agents, list | tuple) or not agents:
            raise InvalidInputError("A worker needs a list of the agents to serve.")
        self.timing = timing
        self.skips_backoff = False
        """Set for an engine that retries at once."""
        self.keeps_runs_here = False
        """Set for an engine that runs all of a run's activities in one process."""
        self.id = ""
        """The id of its lease, once its task queue is known."""
        self.live_nonces: set[str] = set()
        """The attempts at calls that are running here."""
        self.activities = BackgroundTasks()
        """The work of activities, which a stopping worker waits for."""
        self.background = BackgroundTasks()
        """Other work, which it cancels."""
        self.stragglers = BackgroundTasks()
        """Waits for the threads of calls that were given up on, to keep their late results."""
        self.deliveries = HookDeliveries()
        self.quick_tools = QuickTools()
        self.folders = Folders()
        self.resources = Resources()
        self.agents: dict[str, Agent] = {}
        self.models: dict[str, Model] = {}
        """By agent name, once `resolve_models` has run."""
        self.summarisers: dict[str, Model] = {}
        self._resolving = asyncio.Lock()
        self.stand_ins: set[str] = set()
        """The agents whose model a test has replaced, whatever their `prepare` says."""
        self.named_model: Callable[[str], Model] = lru_cache(maxsize=256)(resolve_model)
        """The model for a string in a `Setup`. It has the worker's own key. Call it in a thread."""
        self.routes: Mapping[str, Route] = {}
        """Where this worker's version runs each agent."""
        self.successors: Mapping[str, Route] = {}
        """While this version is migrating, where each agent's runs go."""
        for agent in agents:
            self._add(agent)
        for agent in self.agents.values():
            for child in (*agent.subagents, *agent.companions, *agent.handoffs):
                self.agent(name_of(child))
        self.listed = {agent.name for agent in agents}
        """The agents that it was given itself, and not as another's child or handoff."""
        check_targets(self.agents)
        check_states(self.agents)
        check_setup_commands(self.agents)
        self.teams = teams(self.agents)
        """By name, each agent and those that handoffs let it share a session with."""
        self.meters = Meters(NoMeter(), self.agents)

    def _add(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise InvalidInputError(f"A worker serves Agents, not {agent!r}.")
        if agent.name not in self.agents:
            self.agents[agent.name] = agent
            for child in (*agent.subagents, *agent.companions, *agent.handoffs):
                if not isinstance(child, str):
                    self._add(child)
        elif self.agents[agent.name] is not agent:
            raise InvalidInputError(f"Two agents are named {agent.name!r}. Rename one.")

    @property
    def dispatcher(self) -> Dispatcher:
        """What commits go through."""
        return self._dispatcher

    @dispatcher.setter
    def dispatcher(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        # Wake-ups can get lost, and an engine's own cancellation would come seconds too late.
        interval = self.timing.heartbeat_timeout / CHECKS_PER_HEARTBEAT_TIMEOUT
        self.changes = ChangeMonitor(dispatcher.store.transactor, interval)
        self.early_attempts = EarlyAttempts(dispatcher, self.changes, self.background)
        self.rate_limiter = RateLimiter(dispatcher, self.background)

    @property
    def store(self) -> SessionStore:
        """The session store."""
        return self.dispatcher.store

    @property
    def tool_queues(self) -> set[str]:
        """The task queues that tools are placed on."""
        tools = (tool for agent in self.agents.values() for tool in agent.toolbox.values())
        return {tool.task_queue for tool in tools if tool.task_queue}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Keep the agents' dependencies and tool sources open for the length of the block."""
        try:
            async with AsyncExitStack() as stack:
                if any(agent.prepare for agent in self.agents.values()):
                    # A setup's model may share a provider with these, and must not close it.
                    for model in (*self.models.values(), *self.summarisers.values()):
                        await stack.enter_async_context(model.in_use())
                await stack.enter_async_context(self.resources.held_for(self.agents.values()))
                await stack.enter_async_context(self.deliveries)
                yield
        finally:
            await self.early_attempts.close()
            await self.stragglers.close(0)
            await self.background.close(0)
            await self.folders.close()

    @contextmanager
    def call_attempt(self) -> Iterator[CallAttempt]:
        """A new attempt at running calls, which counts as alive for the length of the block."""
        self.live_nonces.add(nonce := uuid4().hex)
        try:
            yield CallAttempt(nonce, self.id)
        finally:
            self.live_nonces.remove(nonce)

    def may_run_eagerly(self, agent: Agent, tool: str) -> bool:
        """Whether a call of `tool` may run in the activity of its reply."""
        if (known := agent.toolbox.get(tool)) and known.local is False:
            return False
        # Where a call would stay in this process anyway, an activity of its own gains it nothing.
        return self.keeps_runs_here or self.quick_tools.is_quick(agent.name, tool)

    def agent(self, name: str) -> Agent:
        """The agent with this name."""
        if name not in self.agents:
            raise unknown_agent(name, list(self.agents))
        return self.agents[name]

    async def commit(
        self, session_id: str, rule: Callable[[Transaction], T], patience: float = math.inf
    ) -> T:
        """Apply `rule`, and call the hooks that are then due.

        `rule` may first run on a stale record, so it must have no side effects. By default this
        waits for an unavailable store for ever, since the work that it records can't be redone.
        """
        hooks: HookCaller | None = None

        def apply(tx: Transaction) -> tuple[T, Transaction]:
            nonlocal hooks
            value = rule(tx)
            if tx.session.backlog and (agent := self.agents.get(tx.session.active_agent)):
                hooks = hooks or self.hooks(agent)
                hooks.take_backlog(tx)
            return value, tx

        try:
            value, landed = await self.dispatcher.commit(
                session_id, apply, patience=patience, use_cache=True
            )
            if hooks:
                self.deliver_later(landed.session)  # After a crash, the lease isn't ours.
                await hooks.clear_backlog(landed.session)
        except asyncio.CancelledError:
            if hooks:
                await hooks.release(session_id)
            raise
        return value

    def deliver_later(self, session: SessionRecord) -> None:
        """Have a session's hooks called in the background, if nobody is calling them."""
        agent = self.agents.get(session.active_agent)
        if session.backlog and agent and (hooks := self.hooks(agent)).is_needed_by(session):
            self.deliveries.start(session, hooks)

    def hooks(self, agent: Agent) -> HookCaller:
        """A caller for an agent's hooks."""

        def caller(of: Agent, *teammates: HookCaller) -> HookCaller:
            deps = self.resources.deps(of)
            return HookCaller(self.dispatcher, of, deps, self.requester, teammates)

        others = (each for each in self.teams[agent.name] if each.name != agent.name)
        return caller(agent, *map(caller, others))

    def requester(self, session: SessionRecord, credentials: Credentials) -> Requester:
        """Who is asking, for a context. Raises if the caller or the secrets can't be read here."""
        return open_credentials(self.store, self.agents, session, credentials)

    @cached_property
    def _agent_policies(self) -> dict[str, AgentPolicy]:
        return {
            name: AgentPolicy(
                max_steps=agent.max_steps,
                has_output=agent.output_schema is not None,
                has_state=agent.state_schema is not None,
                has_stop_when=agent.stop_when is not None,
                limits=agent.limits,
                has_rate_limit=agent.rate_limit is not None,
                has_workspace=bool(agent.workspace),
            )
            for name, agent in self.agents.items()
        }

    @property
    def policy(self) -> Policy:
        """What the rules need to know about this worker."""
        return Policy(
            self._agent_policies,
            self.timing.model_attempts,
            self.successors,
            retry_timeout=self.timing.retry_timeout,
            retry_delay=self.timing.retry_delay,
            skips_backoff=self.skips_backoff,
            routes=self.routes,
        )

    async def resolve_models(self) -> None:
        """Resolve every agent's models, so that a bad name or a missing key fails at start-up."""
        async with self._resolving:  # A worker begins this while its engine starts.
            await self._resolve_models()

    async def _resolve_models(self) -> None:
        for name, agent in self.agents.items():
            if name not in self.models and not agent._runs_a_program:
                self.models[name] = await asyncio.to_thread(
                    resolve_model,
                    agent.model,
                    settings=agent.model_settings,
                    fallbacks=agent.fallbacks,
                    prompt_cache=agent.prompt_cache,
                    native_tools=agent.native_tools,
                )
            if agent.context and agent.context.model and name not in self.summarisers:
                self.summarisers[name] = await asyncio.to_thread(resolve_model, agent.context.model)
