"""Holds a run to its agent's limits, and to those of every agent above it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from helix_temporal.core.budget import Limits, Spent
from helix_temporal.core.commit import Commit
from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_temporal.core.rules.ending import fail_run


@dataclass(frozen=True)
class _Account:
    agent: str
    limits: Limits
    spent: Spent

    def failure(self, limit: str, detail: str) -> Failure:
        return HelixError(
            f"Agent {self.agent!r} reached its limit on {limit} per {self.limits.per}: {detail}. "
            "Raise the limit, on the agent or with set_limits, and retry to carry on.",
            ErrorCode.FRAMEWORK_USAGE_LIMIT,
        ).failure


class Budget:
    """The limits that bind a session. `defined` has those of each agent, by its name."""

    def __init__(self, commit: Commit, defined: Mapping[str, Limits | None]) -> None:
        self._commit = commit
        self._accounts = list(_accounts(commit, defined))

    @property
    def seconds_left(self) -> float:
        """How much longer the run may go on."""
        return min((a.limits.seconds - a.spent.seconds for a in self._accounts), default=math.inf)

    def enforce(self) -> bool:
        """Fail the run if it may make no further model request. True if it goes on."""
        return self.enforce_time() and self._fail_with(next(self._exhausted(), None))

    def enforce_time(self) -> bool:
        """Fail the run if its time is up. True if it goes on."""
        late = (a for a in self._accounts if a.spent.seconds >= a.limits.seconds)
        failures = (a.failure("time", f"it has run for {a.limits.seconds:g} s") for a in late)
        return self._fail_with(next(failures, None))

    def refusal_of(self, calls: int) -> Failure | None:
        """Why a reply with this many calls may run none of them, if so."""
        for account in self._accounts:
            made, limit = account.spent.usage.tool_calls, account.limits.tool_calls
            if calls and limit is not None and made + calls > limit:
                detail = f"it has made {made} of {limit}, and asks for {calls} more"
                return account.failure("tool_calls", detail)
        return None

    def _exhausted(self) -> Iterator[Failure]:
        for account in self._accounts:
            usage, tokens, cost = account.spent.usage, account.limits.tokens, account.limits.cost
            if tokens is not None and usage.total_tokens >= tokens:
                yield account.failure("tokens", f"it has used {usage.total_tokens:,} of {tokens:,}")
            if cost is not None and usage.cost >= cost:
                yield account.failure("cost", f"it has spent ${usage.cost:g} of ${cost:g}")
            if cost is not None and usage.unpriced_requests:
                yield HelixError(
                    f"Agent {account.agent!r} has a limit on cost, and has used a model whose "
                    "price is not known. State the price with priced(), or limit tokens instead.",
                    ErrorCode.FRAMEWORK_USAGE_LIMIT,
                ).failure

    def _fail_with(self, failure: Failure | None) -> bool:
        if failure:
            fail_run(self._commit, self._commit.session.fence, failure)
        return failure is None


def _accounts(commit: Commit | None, defined: Mapping[str, Limits | None]) -> Iterator[_Account]:
    while commit:
        session = commit.session
        if limits := session.limits or defined.get(session.agent):
            spent = session.spent(commit.now)
            since = spent - session.spent_before_turn if limits.per == "turn" else spent
            yield _Account(session.agent, limits, since)
        commit = commit.parent
