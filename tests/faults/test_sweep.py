"""Fails just before and just after each commit of a story, with an error and with a death.

Each disturbed telling must end as the undisturbed one does. Only a death may leave an outcome
unknown. The tellings of one story run side by side, each in a session of its own.
"""

import asyncio
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from uuid import uuid4

import pytest
from pydantic import BaseModel

from helix_temporal import (
    Agent,
    Compaction,
    Deny,
    Hooks,
    OutcomeUnknownError,
    Replace,
    Retry,
    ToolContext,
    connect,
    tool,
    wake_up_later,
)
from helix_temporal.core.ids import tree_of
from helix_temporal.core.session.events import StoredEvent
from helix_temporal.core.session.records import Log
from helix_temporal.core.session.summaries import without_summaries
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from helix_workers.testing import in_process
from tests.faults.crashing import Crashing, Fault, User, mark_activities
from tests.support.engines import ALL_OTHER_ENGINES, engine_options, marks_of
from tests.support.looking import outline, results
from tests.support.waiting import Gate, eventually

TIMING = Timing(grace=0, heartbeat_timeout=120)


class Basket(BaseModel):
    items: list[str] = []


class Shop:
    """The tools, and what they have done to the world for each tree of sessions."""

    def __init__(self):
        self.charged = defaultdict(list)
        self.keys = defaultdict(set)
        self.doubted = defaultdict(set)
        """The steps of which a durable body was told that they may or may not have run."""
        self.gate = Gate()
        self._tried = set()

    def agent(self, *script, name="a", **options):
        async def charge(ctx: ToolContext[Basket], item: str) -> str:
            self.charged[tree_of(ctx.session_id)].append(item)
            ctx.state.items.append(item)
            return item

        def mail(ctx: ToolContext[None], item: str) -> str:
            self.charged[tree_of(ctx.session_id)].append(item)
            return "sent"

        async def reserve(ctx: ToolContext[None]) -> str:
            self.keys[tree_of(ctx.session_id)].add(ctx.idempotency_key)
            return "reserved"

        async def file(ctx: ToolContext[None], item: str) -> str:
            self.charged[tree_of(ctx.session_id)].append(item)
            (ctx.workspace / item).write_text(item)
            return "filed"

        def ask() -> str: ...

        async def flaky(ctx: ToolContext[None]) -> str:
            self.keys[tree_of(ctx.session_id)].add(ctx.idempotency_key)
            if ctx.session_id not in self._tried:
                self._tried.add(ctx.session_id)
                raise ConnectionError("Try again.")
            return "connected"

        async def post(ctx, item):
            try:
                await ctx.step(item, lambda: mail(ctx, item))
            except OutcomeUnknownError:
                self.doubted[tree_of(ctx.session_id)].add(item)

        async def follow_up(ctx: ToolContext[Basket]) -> str:
            await post(ctx, "offer")
            ctx.state.items.append("tea")
            await ctx.sleep(0.2)
            await post(ctx, f"reminder {await ctx.ask('Remind her?')}")
            return "tea"

        async def dispatch(ctx: ToolContext[None]) -> str:
            await post(ctx, "parcel")
            return await ctx.step("track", lambda: flaky(ctx), idempotent=True)

        tools = [
            tool(charge),
            tool(mail),
            *([tool(file)] if options.get("workspace") else []),
            wake_up_later,
            tool(charge, name="refund", approval=True),
            tool(reserve, idempotent=True),
            tool(reserve, name="close", idempotent=True, finish=True),
            tool(ask, client=True),
            tool(ask, name="ask_briefly", client=True, timeout=0.05),
            tool(flaky, idempotent=True, retry=Retry(delay=0.01)),
            tool(follow_up, durable=True),
            tool(dispatch, durable=True, retry=Retry(delay=0.01)),
            tool(self.gate.pass_through, idempotent=True),
        ]
        return Agent(name, model=ScriptedModel(*script), tools=tools, state=Basket, **options)

    async def note(self, ctx, event):
        self.keys[tree_of(ctx.session_id)].add(ctx.idempotency_key)


def charge(item):
    return call("charge", item=item)


async def answer_all(user, info):
    for pending in info.pending:
        if pending.kind == "approval":
            await user.do(lambda p=pending: user.session.approve(p.call_id))
        else:
            await user.do(lambda p=pending: user.session.submit_tool_result(p.call_id, result="y"))


async def one_turn(user):
    await user.say()


async def answered(user):
    await answer_all(user, await user.say())
    await user.until("completed")


async def answered_after_a_sleep(user):
    await user.send()
    await answer_all(user, await (await user.session.run()).result(through_sleeps=True))
    await user.until("completed")


async def answered_late(user):
    await user.send()
    await user.until("completed")
    [asked] = (await user.session.messages())[1].calls
    await user.do(lambda: user.session.submit_tool_result(asked.call_id, result="late"))
    await user.say("and now?")


async def woken(user):
    await user.send(at=timedelta(milliseconds=50))
    await user.until("completed", runs=2)


async def rewound(user):
    await user.say()
    session, checkpoints = user.session, await user.session.checkpoints()
    await user.do(lambda: session.rewind(checkpoints[1].id))
    await user.restart(session.resume)
    await user.restart(session.edit, 0, "go again")
    await user.do(lambda: session.branch(session_id=f"{session.id}+"), "state_session_exists")
    assert await user.helix.session(f"{session.id}+").messages() == await session.messages()


async def cancelled(user):
    await user.say()
    await user.do(user.session.cancel)
    await user.restart(user.session.retry)


async def long_winded(user):
    for _ in range(3):
        await user.say("word " * 400)
    assert any(message.summarises for message in await user.session.messages())


async def filed(user):
    await user.say()
    kept = [result for result in await results(user.helix, user.session.id) if not result.is_error]
    assert len(await user.session.files()) == len(kept)


async def guarded(user):
    assert (await user.say("tulip")).error.code == "validation_input_denied"
    await user.say("rose")


def with_checks(shop):
    hooks = Hooks(
        check_input=lambda ctx, text: Deny("No.") if text == "tulip" else Replace("a flower"),
        check_result=lambda ctx, text: Replace(text.replace("sent", "posted")),
        check_output=lambda ctx, text: Replace(f"Heard: {text}"),
    )

    def repeat(request):
        said = [row.text for row in request.messages if row.role == "user"]
        assert not {"tulip", "rose"} & set(said)
        return said[-1]

    return shop.agent(call("mail", item="receipt"), repeat, hooks=hooks)


def with_child(shop):
    child = shop.agent(charge("tea"), call("refund", item="pot"), "found", name="x")
    return shop.agent(call("subagent__x", message="go"), "done", subagents=[child])


def with_handoff(shop):
    """The second agent is local, so the run moves to another workflow."""
    script = [call("handoff__x"), call("refund", item="pot")], charge("tea"), "done"
    return shop.agent(*script, handoffs=[shop.agent(*script, name="x", local=True)])


async def handed_off(user):
    await answered(user)
    assert (await user.session.info()).active_agent == "x"


def with_hooks(shop):
    hooks = Hooks(on_start=shop.note, after_model=shop.note, on_complete=shop.note, timeout=1)
    context = Compaction(1400, model=ScriptedModel(lambda request: "They talked."))
    return shop.agent("one", "two", "three", hooks=hooks, context=context)


CALLS = [charge("tea"), charge("jam"), call("reserve"), call("mail", item="receipt")]
FILINGS = call("file", item="bill"), call("file", item="note"), "done"
STORIES = {
    "tools": (lambda shop: shop.agent(CALLS, "done"), one_turn),
    "local tools": (lambda shop: shop.agent(CALLS, call("close"), local=True), one_turn),
    "workspace": (lambda shop: shop.agent(*FILINGS, workspace=True), filed),
    "local workspace": (lambda shop: shop.agent(*FILINGS, workspace=True, local=True), filed),
    "finish": (
        lambda shop: shop.agent([call("__finish__"), charge("tea"), call("ask")], output=Basket),
        answered,
    ),
    "suspension": (
        lambda shop: shop.agent([charge("tea"), call("refund", item="pot"), call("ask")], "done"),
        answered,
    ),
    "late answer": (lambda shop: shop.agent(call("ask_briefly"), "gave up", "ah"), answered_late),
    "a sleep and a question": (
        lambda shop: shop.agent(call("follow_up"), "done"),
        answered_after_a_sleep,
    ),
    "a tool's retry": (lambda shop: shop.agent(call("flaky"), "done"), one_turn),
    "a step's retry": (lambda shop: shop.agent(call("dispatch"), "done"), one_turn),
    "children": (with_child, answered),
    "head log": (with_child, answered),
    "handoff": (with_handoff, handed_off),
    "timed messages": (
        lambda shop: shop.agent(
            call("wake_up_later", note="n", minutes=0.001), "set", charge("tea"), "done"
        ),
        woken,
    ),
    "rewind": (lambda shop: shop.agent(charge("tea"), "done"), rewound),
    "cancel and retry": (lambda shop: shop.agent(call("ask"), "done"), cancelled),
    "guardrails": (with_checks, guarded),
    "hooks and a summary": (with_hooks, long_winded),
}
QUICK_STORIES = {
    "quick tools": (lambda shop: shop.agent(CALLS[:2], *CALLS[2:], "done"), one_turn),
    **{
        f"quick, {name}": STORIES[name]
        for name in ("workspace", "suspension", "a sleep and a question", "a tool's retry")
    },
}
"""In these the calls run in the model's activity. In the others, no tool counts as quick."""
STORIES |= QUICK_STORIES
ONLY_IN_FULL = ("head log", "a tool's retry", "a step's retry", "timed messages", "local workspace")
ONLY_IN_FULL += tuple(QUICK_STORIES.keys() - {"quick tools"})


@dataclass
class Ending:
    status: str
    runs: list
    lines: list
    """The transcripts of the session and its children."""
    charged: Counter
    keys: int
    unknown: list


async def tell(helix, store, shop, story, fault):
    session_id = f"{fault}-{uuid4().hex[:8]}"
    store.plan(fault, session_id, f"{session_id}+")
    await story(user := User(helix, session_id))

    assert await helix.store.verify_session(session_id) == [], fault
    lines, transactor = [], helix.store.transactor
    for each in [session_id, *(child.id for child in await user.session.children())]:
        messages = await helix.session(each).messages()
        kept = [r.text for m in messages if (r := m.result) and r.text in ("tea", "jam", "pot")]
        assert (await helix.session(each).info()).state == {"items": kept}, fault
        lines += [
            re.split("call_|It is now", line)[0] for line in outline(without_summaries(messages))
        ]
    session = await transactor.load(session_id)
    log = await transactor.entries(
        session_id, Log.EVENTS, StoredEvent, 0, session.lengths[Log.EVENTS]
    )
    calls = {e.event.call_id: e.event for e in log if e.event.type == "tool_start"}
    ends = [stored.event for stored in log if stored.event.type == "tool_end"]
    lost = [calls[e.call_id].arguments["item"] for e in ends if e.error_code == "outcome_unknown"]
    return Ending(
        session.status,
        [run.status for run in await user.session.runs()],
        lines,
        Counter(shop.charged[tree_of(session_id)]),
        len(shop.keys[tree_of(session_id)]),
        [*lost, *shop.doubted[tree_of(session_id)]],
    )


def check(fault, ending, expected, calls_at_once=1):
    assert len(ending.unknown) <= fault.dies * calls_at_once, fault
    assert expected.charged - Counter(ending.unknown) <= ending.charged <= expected.charged, fault
    lines = [
        usual if ending.unknown and line.endswith("-> outcome_unknown") else line
        for line, usual in zip(ending.lines, expected.lines, strict=True)
    ]
    assert lines == expected.lines, fault
    for field in ("status", "runs", "keys"):
        assert getattr(ending, field) == getattr(expected, field), fault
    assert fault.has_struck, fault


@pytest.fixture(autouse=True)
def _impatience(monkeypatch):
    """What a dead committer leaves undone is found by looking again, so look sooner."""
    monkeypatch.setattr("helix_temporal.core.transaction.commit.QUIET_PERIOD", timedelta(seconds=2))
    monkeypatch.setattr("helix_temporal.stores.queries.event_feed.POLL_INTERVAL", 0.5)


@pytest.fixture(autouse=True)
def _same_commits_in_each_telling(monkeypatch):
    monkeypatch.setattr("helix_activities.runtime.quick_tools.QUICK", 0)
    monkeypatch.setattr("helix_activities.runtime.early_attempts.PAUSE", 0)


SETUPS = [("runner", "sqlite"), ("temporal", "postgres"), ("runner", "redis")]
SETUPS += [(engine, stores[0]) for engine, stores in ALL_OTHER_ENGINES.items()]


def case(engine, store, story, driver=None):
    is_default = (engine, store) == SETUPS[0] and story not in ONLY_IN_FULL
    is_default |= story == "tools" and engine not in ALL_OTHER_ENGINES
    marks = [] if is_default else [pytest.mark.full, *marks_of(engine)]
    name = "-".join(filter(None, [f"on_{engine}", driver, store, story]))
    return pytest.param(engine, driver, store, story, marks=marks, id=name)


@pytest.mark.parametrize(
    ("engine", "driver", "store_url", "story"),
    [case(*setup, story) for setup in SETUPS for story in STORIES]
    + [case("cloudflare", "sqlite", story, driver="alarm") for story in STORIES]
    + [case("cloudflare", store, "suspension") for store in ("d1", "do")],
    indirect=["store_url"],
)
async def test_a_story_ends_the_same_wherever_it_fails(
    engine, driver, story, store_url, request, monkeypatch
):
    shop, store, (agent, steps) = Shop(), Crashing(store_url), STORIES[story]
    if story == "head log":
        monkeypatch.setattr("helix_temporal.core.session.bulk.MAX_INLINE_WIDTH", 0)
    if story in QUICK_STORIES:
        monkeypatch.setattr("helix_activities.runtime.quick_tools.QUICK", 3600)
    serving = in_process
    if engine != "runner":
        serving = partial(local, **engine_options(engine, request))
    if driver:
        url = request.getfixturevalue("miniflare_with_alarms").url(uuid4().hex)
        serving = partial(serving, cloudflare=url)

    async with serving([agent(shop)], store=store, timing=TIMING) as helix:
        mark_activities(monkeypatch)
        if engine in ALL_OTHER_ENGINES or story in QUICK_STORIES:
            # The first telling is where a worker learns which tools are quick. And a store that
            # begins to listen wakes every watcher, which withdraws a request that was begun early.
            # So it may have commits that no other telling has.
            await tell(helix, store, shop, steps, Fault())
        expected = await tell(helix, store, shop, steps, none := Fault())
        faults = Fault.at_each_of(none.commits_seen)
        endings = await asyncio.gather(*(tell(helix, store, shop, steps, f) for f in faults))

    assert (expected.status, expected.unknown) == ("completed", [])
    assert any(fault.has_killed_activity for fault in faults)
    for fault, ending in zip(faults, endings, strict=True):
        # One local activity runs `charge` and `mail` side by side, and both die with it.
        check(fault, ending, expected, calls_at_once=2 if story == "local tools" else 1)
        # Here a dying attempt says how far it got. Only a result can be lost, not a start.
        if "workspace" in story:
            assert ending.charged == expected.charged, fault


@pytest.mark.full
async def test_a_migration_ends_the_same_wherever_it_fails(postgres_url, temporal_address, stack):
    store = Crashing(postgres_url)
    options = {"store": store, "temporal": temporal_address, "app": f"app-{uuid4().hex}"}
    helix, shop = await stack.enter_async_context(connect(**options)), Shop()
    script = charge("tea"), call("pass_through"), charge("jam"), "done"
    workers = {}
    for version in ("v1", "v2", "v3"):
        worker = Worker([shop.agent(*script)], version=version, timing=TIMING, **options)
        workers[version] = await stack.enter_async_context(worker)

    async def migrated(old, new, faults):
        shop.gate.close()
        tellings = asyncio.gather(*(tell(helix, store, shop, one_turn, f) for f in faults))
        await shop.gate.reached(shop.gate.arrivals + len(faults))
        await helix.deploy.cutover(new)
        await helix.deploy.drain(old, migrate=True, timeout=0)
        await eventually(lambda: workers[old]._context.successors)
        shop.gate.open()
        return await tellings

    [expected] = await migrated("v1", "v2", [none := Fault()])
    faults = Fault.at_each_of(none.commits_seen)
    for fault, ending in zip(faults, await migrated("v2", "v3", faults), strict=True):
        check(fault, ending, expected)
    ran_on = [(await helix.session(s.id).runs())[0].version for s in await helix.sessions()]
    assert Counter(ran_on) == {"v2": 1, "v3": len(faults)}
