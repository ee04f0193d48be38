"""A real store that fails at one chosen commit of each session, and a user who tries again."""

import asyncio
import json
import sys
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import product

from temporalio import activity

from helix_activities import activities
from helix_temporal import HelixError
from helix_temporal.core.ids import tree_of
from helix_temporal.stores import backend_for, keys
from helix_temporal.stores.queries.event_feed import watch_session

HOUSEKEEPING = ("revision", "due_at", "deferral")

_is_user = ContextVar("is_user", default=False)
_is_activity = ContextVar("is_activity", default=False)


def mark_activities(monkeypatch):
    """Let a fault tell that it strikes an activity, on each engine that has been imported."""
    run_activity = activities.run_activity

    async def marked(*arguments):
        token = _is_activity.set(True)
        try:
            return await run_activity(*arguments)
        finally:
            _is_activity.reset(token)

    for name, module in list(sys.modules.items()):
        if name.startswith("helix_") and vars(module).get("run_activity") is run_activity:
            monkeypatch.setattr(module, "run_activity", marked)


@dataclass
class Fault:
    """With `dies`, the committer does nothing more. Otherwise it gets a broken connection."""

    commit: int = 0
    when: str = "never"
    dies: bool = False
    commits_seen: int = 0
    has_struck: bool = False
    has_killed_activity: bool = False

    @classmethod
    def at_each_of(cls, commits):
        every = product(range(1, commits + 1), ("before", "after"), (False, True))
        return [cls(*each) for each in every]

    def __str__(self):
        return f"{'death' if self.dies else 'error'}-{self.when}-{self.commit}"

    def strike_if(self, when, commit):
        if (when, commit) == (self.when, self.commit) and not self.has_struck:
            self.has_struck = True
            self.has_killed_activity = self.dies and (activity.in_activity() or _is_activity.get())
            # A reconciler serves every session of the sweep, so it can't be spared.
            if self.has_killed_activity or (self.dies and _is_user.get()):
                raise asyncio.CancelledError
            raise ConnectionResetError(str(self))


class Crashing:
    """Counts the commits of each tree, but for those with which a reconciler only looks in."""

    def __init__(self, url):
        self._real = backend_for(url)
        self._faults = {}
        self._records = {}

    def __getattr__(self, name):
        return getattr(self._real, name)

    def plan(self, fault, *session_ids):
        self._faults |= {tree_of(session_id): fault for session_id in session_ids}

    async def commit(self, writes):
        fault = self._faults[writes[0].key.partition(":")[0]]
        records = {write.key: _substance(write) for write in writes}
        if all(self._records.get(key) == record for key, record in records.items()):
            return await self._real.commit(writes)
        fault.strike_if("before", fault.commits_seen + 1)
        if landed := await self._real.commit(writes):
            self._records |= records
            fault.commits_seen += 1
            fault.strike_if("after", fault.commits_seen)
        return landed


def _substance(write):
    record = json.loads(write.stored.record)
    return {name: value for name, value in record.items() if name not in HOUSEKEEPING}


class User:
    """If its process dies in a call, it makes the call again, as a restarted one would."""

    def __init__(self, helix, session_id):
        self.helix = helix
        self.session = helix.session(session_id)
        self._said = 0

    async def do(self, call, done_if=None):
        """`done_if` is the code with which a repeat says that the first try has landed."""

        async def as_user():
            _is_user.set(True)
            return await call()

        first = asyncio.create_task(as_user())
        await asyncio.wait([first])
        if not first.cancelled():
            return first.result()
        try:
            return await call()
        except HelixError as error:
            if error.code != done_if:
                raise
        return None

    async def send(self, text="go", **options):
        self._said += 1
        options |= {"session_id": self.session.id, "idempotency_key": str(self._said)}
        await self.do(lambda: self.helix.execute("a", text, **options))

    async def say(self, text="go"):
        await self.send(text)
        return await self.until("completed", "paused", "failed")

    async def until(self, *statuses, runs=0):
        """Wait for the session to come to rest, with nothing left for its hooks.

        A rest counts only once that many `runs` have begun. This waits to be woken: dozens of
        users share the worker's event loop, and their polls would starve its workflows.
        """
        transactor = self.helix.store.transactor
        session = await transactor.load(self.session.id)
        async with aclosing(
            watch_session(transactor, session, keys.status_topic(session.id))
        ) as records:
            async for session in records:
                begun = session.run.number + 1 if session.run else 0
                wanted = (*statuses, "failed") if begun >= runs else ("failed",)
                if session.status in wanted and not session.backlog:
                    break
        return await self.helix.store.describe(session)

    async def restart(self, method, *arguments, **options):
        """Resume, retry or edit, on the version that was seen before the first try."""
        options["expected_version"] = (await self.session.info()).version
        await self.do(lambda: method(*arguments, **options), done_if="state_already_running")
        return await self.until("completed", "paused")
