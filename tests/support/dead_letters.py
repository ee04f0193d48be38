"""Leaves in the store what workers that died in a hook would have left."""

from helix_temporal.core.rules.hook_lease import MAX_CRASHES, set_aside
from helix_temporal.core.session.records import Backlog
from helix_temporal.stores.dead_letters import add_to_index


async def crashed(store, session_id, times):
    """So many workers have died with the session's events undelivered, the last just now."""

    def crash(tx):
        tx.update(backlog=Backlog(position=0, holder="dead", until=tx.now, crashes=times - 1))

    await store.transactor.commit(session_id, crash)


async def dead_letter(store, session_id, hook="on_complete"):
    """Set the first event for `hook` aside."""

    def give_up(tx):
        tx.update(backlog=Backlog(position=0, crashes=MAX_CRASHES))
        return set_aside(tx, [hook])

    await add_to_index(store.transactor, await store.transactor.load(session_id))
    return await store.transactor.commit(session_id, give_up)
