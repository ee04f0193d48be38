"""What a run leaves behind, as plain data for the audit."""

import math
from collections import Counter
from dataclasses import dataclass, field

from helix_temporal import Message
from tests.chaos import ledger
from tests.chaos.forms import FULL, Form
from tests.chaos.timeline import Timeline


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
    late: dict[str, str] = field(default_factory=dict)
    """The text of each call's late result."""
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    """When each call with an unknown outcome was started, and when it was given that result."""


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
    timeline: Timeline = field(default_factory=Timeline)
    form: Form = FULL
    settled_at: float = math.inf
    """A tool that returned after this had no more requests of the model's to be told in."""


async def gather(site, workload, settled_at):
    """Sessions are listed, so that one which nobody asked for is audited too."""
    helix, sessions, after = site.helix, [], None
    while page := await workload.insist(lambda after=after: helix.sessions(after=after)):
        after = page[-1].cursor
        for root in page:
            sessions += await workload.insist(_tree, site, root.id)
    return Evidence(
        turns=workload.turns,
        sessions=sessions,
        effects=ledger.read(site.ledger),
        requests=site.provider.requests,
        approved=workload.approved,
        rejections=site.wire.rejections,
        surprises=workload.surprises + site.workers.crashes,
        client_retries=workload.client_retries,
        timeline=site.timeline,
        form=site.form,
        settled_at=settled_at,
    )


async def _tree(site, session_id):
    helix = site.helix
    root = await _stored(site, helix.session(session_id))
    root.damage = [repr(found) for found in await helix.store.verify_session(session_id)]
    children = await helix.session(session_id).children()
    return [root, *[await _stored(site, helix.session(child.id)) for child in children]]


async def _stored(site, session):
    info, runs, messages = await session.info(), await session.runs(), await session.messages()
    unknown = {
        m.result.call_id for m in messages if m.result and m.result.error_code == "outcome_unknown"
    }
    late = await site.helix.store.list_late_answers(session.id)
    return Stored(
        id=session.id,
        messages=messages,
        is_child=info.parent_id is not None,
        status=info.status.value,
        credits=info.state.get("credits", []),
        queued=len(await session.queued()),
        failures=[run.error.code.value for run in runs if run.error],
        versions={run.version for run in runs},
        late={answer.call_id: answer.result.text for answer in late},
        spans=await _spans(site, session, unknown) if unknown and info.status != "active" else {},
    )


async def _spans(site, session, call_ids):
    times = {
        (event.type, event.call_id): site.on_timeline(event.at)
        async for event in session.events()
        if event.type in ("tool_start", "tool_end")
    }
    return {call: (times["tool_start", call], times["tool_end", call]) for call in call_ids}
