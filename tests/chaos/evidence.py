"""What a run leaves behind, as plain data for the audit."""

from collections import Counter
from dataclasses import dataclass, field

from helix_temporal import Message
from tests.chaos import ledger


@dataclass
class Stored:
    """A session as the store has it."""

    id: str
    messages: list[Message]
    is_child: bool = False
    status: str = "completed"
    credits: list[str] = field(default_factory=list)
    queued: int = 0
    failures: list[str] = field(default_factory=list)
    """The code of each failed run."""
    versions: set[str] = field(default_factory=set)
    damage: list[str] = field(default_factory=list)
    """What `verify_session` found."""


@dataclass
class Evidence:
    turns: list
    sessions: list[Stored]
    effects: list[ledger.Effect]
    requests: list
    approved: set[str] = field(default_factory=set)
    rejections: list[str] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)
    client_retries: Counter = field(default_factory=Counter)


async def gather(site, workload):
    """Sessions are listed, so that one which nobody asked for is audited too."""
    helix, sessions, after = site.helix, [], None
    while page := await workload.insist(lambda after=after: helix.sessions(after=after)):
        after = page[-1].cursor
        for root in page:
            sessions += await workload.insist(_tree, helix, root.id)
    return Evidence(
        turns=workload.turns,
        sessions=sessions,
        effects=ledger.read(site.ledger),
        requests=site.provider.requests,
        approved=workload.approved,
        rejections=site.wire.rejections,
        surprises=workload.surprises + site.workers.crashes,
        client_retries=workload.client_retries,
    )


async def _tree(helix, session_id):
    root = await _stored(helix.session(session_id))
    root.damage = [repr(found) for found in await helix.store.verify_session(session_id)]
    children = await helix.session(session_id).children()
    return [root, *[await _stored(helix.session(child.id)) for child in children]]


async def _stored(session):
    info, runs = await session.info(), await session.runs()
    return Stored(
        id=session.id,
        messages=await session.messages(),
        is_child=info.parent_id is not None,
        status=info.status.value,
        credits=info.state.get("credits", []),
        queued=len(await session.queued()),
        failures=[run.error.code.value for run in runs if run.error],
        versions={run.version for run in runs},
    )
