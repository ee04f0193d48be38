"""Decides what one request's principal may do, and to which sessions.

A session that the principal may not read is "not found", whatever else it was refused.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from helix_temporal import Helix
from helix_temporal.core import ids
from helix_temporal.core.deployment import no_worker, unknown_agent
from helix_temporal.core.errors import (
    ErrorCode,
    HelixError,
    InvalidInputError,
    SessionNotFoundError,
)
from helix_temporal.core.redaction import describe
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.maybe_await import maybe_await
from helix_temporal.stores.queries.views import SessionSummary
from helix_temporal.stores.search.tags import tags_of
from helix_workers.server.config import ServerConfig
from helix_workers.server.principals import FOR_EVERY_OWNER, OPERATOR_ONLY, Action, Principal

logger = logging.getLogger("helix.server")


@dataclass(frozen=True)
class Access:
    """The client, and the permission checks for one request."""

    helix: Helix
    principal: Principal
    config: ServerConfig
    _decisions: dict[tuple[Action, str, str], bool] = field(default_factory=dict)

    async def allows(self, action: Action, session: SessionSummary | None = None) -> bool:
        """Whether `authorize` allows an action. Without it, an owner has its own sessions."""
        principal = self.principal
        if action in OPERATOR_ONLY and not principal.is_operator:
            return False
        if self.config.authorize is None:
            is_own = session.owner == principal.owner if session else action in FOR_EVERY_OWNER
            return is_own or principal.is_operator
        try:
            return await maybe_await(self.config.authorize(principal, action, session)) is True
        except Exception as error:
            logger.error("authorize raised, so %r was refused: %s", action, describe(error))
            return False

    async def require(self, action: Action, session: SessionSummary | None = None) -> None:
        """Raise unless an action is allowed that concerns no stored session."""
        if not await self.allows(action, session):
            raise self._refusal(action)

    async def may(self, action: Action, record: SessionRecord) -> bool:
        """Whether an action is allowed on a stored session. It is decided once for a request."""
        key = action, record.id, record.incarnation
        if key not in self._decisions:
            is_ours = record.app == self.helix.app
            self._decisions[key] = is_ours and await self.allows(action, await self._top(record))
        return self._decisions[key]

    async def check(self, record: SessionRecord, *actions: Action) -> None:
        """Raise unless all of `actions` are allowed on a stored session."""
        for action in actions:
            if not await self.may(action, record):
                can_see = await self.may("read", record)
                raise self._refusal(action) if can_see else not_found(record.id)

    async def record(self, session_id: str, action: Action, *others: Action) -> SessionRecord:
        """A session's record. Raises unless `action` is allowed on it, or one of the `others`."""
        if not (record := await self._stored(session_id)):
            raise not_found(session_id)
        if not any([await self.may(other, record) for other in others]):
            await self.check(record, action)
        return record

    async def find(self, session_id: str, *others: Action) -> SessionRecord | None:
        """A session's record, if the principal may read it or do one of the `others` to it.

        Without `authorize`, another owner's raises "not found". With it, that is as a missing one.
        """
        if not (record := await self._stored(session_id)):
            return None
        if any([await self.may(action, record) for action in ("read", *others)]):
            return record
        if self.config.authorize is None:
            raise not_found(session_id)
        return None

    async def check_free(self, session_id: str) -> None:
        """Raise for an id that is reserved, or that a session has which the principal can't see."""
        record = await self._stored(session_id)  # Only once: another request may be creating it.
        if record and await self.may("read", record):
            return
        if session_id in (".", "..") or ids.is_child_id(session_id):
            raise InvalidInputError(f"The session id {session_id!r} is reserved. Choose another.")
        if record:
            raise not_found(session_id)

    async def check_new(
        self,
        session_id: str,
        agent: str,
        owner: str | None,
        tags: Mapping[str, str],
        *actions: Action,
    ) -> None:
        """Raise unless `actions` are allowed on the session that would be created."""
        store = self.helix.store
        store.limits.check_id("A session id", session_id)
        store.limits.check_id("An agent's name", agent)
        store.limits.check_tags(tags)
        blank = store.transactor.blank(session_id, self.helix.app, agent)
        for action in actions:
            await self.require(action, SessionSummary.of(blank, owner=owner, tags=tags))
        if not self.principal.is_operator and agent not in (known := await self.agents()):
            raise unknown_agent(agent, known) if known else no_worker(self.helix.app)
        await self.check_free(session_id)  # Last, so that no other refusal tells if it is taken.

    def check_tags(self, names: Collection[str]) -> None:
        """Raise if a request names a tag that the application gives: `authorize` may trust it."""
        if fixed := next((name for name in self.principal.tags if name in names), None):
            raise HelixError(f"The server sets the tag {fixed!r}.", ErrorCode.VALIDATION_FORBIDDEN)

    async def listed_owner(self) -> str | None:
        """The owner whose sessions a listing looks through. `None` is all of them."""
        principal = self.principal
        return None if await self.allows("list_all") else principal.owner or principal.id

    async def agents(self) -> list[str]:
        """The agents that owners may start. Children are left out: a parent may be their guard."""
        if self.config.agents is not None:
            return sorted(self.config.agents)
        serving = (await self.helix.store.deployments.load(self.helix.app)).serving
        return sorted(
            {a for version in serving for a in version.routes if a not in version.children}
        )

    async def _stored(self, session_id: str) -> SessionRecord | None:
        self.helix.store.limits.check_id("A session id", session_id)
        return await self.helix.store.transactor.find(session_id)

    async def _top(self, record: SessionRecord) -> SessionSummary:
        """The session at the top of a tree. It stands for its children, which it can act on."""
        if self.config.authorize is None:  # Only the owner counts, and a child has its parent's.
            return SessionSummary.of(record)
        transactor, top = self.helix.store.transactor, record
        while top.parent:
            if not (parent := await transactor.find(top.parent.session_id)):
                raise not_found(record.id)
            top = parent
        return SessionSummary.of(top, tags=await tags_of(transactor, top.id))

    def _refusal(self, action: Action) -> HelixError:
        message = f"You are not allowed the action {action!r}."
        if action in OPERATOR_ONLY and not self.principal.is_operator:
            message = f"Only an operator may {OPERATOR_ONLY[action]}."
        return HelixError(message, ErrorCode.VALIDATION_FORBIDDEN)


def not_found(session_id: str) -> HelixError:
    """The error for a session that is missing, or that the principal may not know of."""
    return SessionNotFoundError(f"There is no session {session_id!r}.")
