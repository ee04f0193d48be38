"""The client for code that isn't `async`."""

import asyncio
import inspect
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import helix_workers
from helix_temporal import Agent, HelixError, Message, client, sync, tool
from helix_temporal.client.deploys import Deploys
from helix_temporal.client.memory import MemoryClient
from helix_temporal.client.schedules import Schedules
from helix_temporal.sync import handles
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing
from helix_workers.sync import local
from tests.support.commands import ROOT, finished
from tests.support.engines import as_variables
from tests.support.howtos import python_blocks, run_howto
from tests.support.remembering import obedient
from tests.support.stores import on
from tests.support.waiting import Gate, eventually

TWINS = [
    (client.Helix, sync.Helix),
    (client.Session, sync.Session),
    (client.Run, sync.Run),
    (Deploys, handles.Deploys),
    (Schedules, handles.Schedules),
    (MemoryClient, handles.MemoryClient),
]


def echo(request):
    return f"re {request.messages[-1].text}"


def methods(kind):
    return {n: m for n, m in inspect.getmembers(kind, inspect.isfunction) if n[0] != "_"}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.fixture
def start(services, request):
    def start(*agents):
        helix = local(agents, timing=Timing(grace=0), **services)
        request.addfinalizer(helix.close)
        return helix

    return start


@pytest.mark.parametrize(("original", "twin"), TWINS)
def test_it_has_every_method_and_parameter_of_the_async_client(original, twin):
    theirs = {name: parameters(method) for name, method in methods(original).items()}
    ours = {name: parameters(method) for name, method in methods(twin).items() if name in theirs}
    if twin is sync.Run:
        assert ours["result"].pop(-2)[0] == "timeout"

    assert ours == theirs, "Give helix_temporal/sync what the async client has gained."


def test_local_has_the_parameters_of_the_async_one():
    assert parameters(local) == parameters(helix_workers.local)


@on("sqlite")
def test_an_imported_session_goes_on(start):
    helix = start(Agent("a", model=ScriptedModel(echo)))
    session = helix.create_session("s", "a", messages=[Message.user("one")], tags={"k": "v"})
    helix.execute("a", "two", session_id="s").result()

    assert [message.text for message in session.messages()] == ["one", "two", "re two"]
    assert session.info().tags == {"k": "v"}


@on("sqlite")
def test_a_typed_output_is_followed_as_it_is_written(start):
    model = ScriptedModel(call("__finish__", __output__=[1, 2, 3]), delay=0.03, stream_calls=True)

    with start(Agent("a", model=model, output=list[int])) as helix:
        drafts = list(helix.execute("a", "go").partial_outputs())

    assert drafts[-1] == [1, 2, 3]
    assert all(draft == [1, 2, 3][: len(draft)] for draft in drafts)


@on("sqlite")
def test_a_conversation_with_an_approval_events_files_and_a_branch(start, tmp_path):
    @tool(approval=True)
    def refund(order: str) -> str:
        return f"refunded {order}"

    (seed := tmp_path / "seed").mkdir()
    (seed / "note.txt").write_text("hello")
    model = ScriptedModel(call("refund", order="o1"), echo)
    agent = Agent("a", model=model, tools=[refund], workspace=True)

    with start(agent) as helix:
        [waiting] = helix.execute(agent, "go", session_id="s", workspace=seed).result().pending
        session = helix.session("s")
        run = session.approve(waiting.call_id).run

        assert [event.type for event in run.events()][-1] == "run_completed"
        assert run.result(timeout=60).output == "re refunded o1"
        assert session.read_file("note.txt") == b"hello"
        assert session.branch(session_id="t").resume("more").result().output == "re more"
        assert [each.id for each in helix.sessions()] == ["t", "s"]
        assert helix.call(lambda h: h.store.get_session("s")) == session.info()
        assert helix.deploy.runs() == []
        with pytest.raises(HelixError, match="no session 'absent'"):
            helix.session("absent").info()

    for late in (session.info, run.result):
        with pytest.raises(HelixError, match="client is closed"):
            late()
    assert "helix-sync" not in [thread.name for thread in threading.enumerate()]


@on("sqlite")
def test_threads_share_one_connection(start):
    helix = start(Agent("a", model=ScriptedModel(echo)))

    with ThreadPoolExecutor(8) as threads:
        said = list(threads.map(lambda n: helix.execute("a", str(n)).result().output, range(8)))
    names = [thread.name for thread in threading.enumerate()]
    helix.close()

    assert said == [f"re {n}" for n in range(8)]
    assert names.count("helix-sync") == 1


@pytest.fixture
def _ctrl_c():
    """A suite that a shell runs in the background inherits SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@on("sqlite")
@pytest.mark.usefixtures("_ctrl_c")
def test_a_timeout_ctrl_c_and_a_dropped_iterator_end_the_wait_and_not_the_run(start, services):
    gate, main = Gate(), threading.get_ident()
    agent = Agent("a", model=ScriptedModel(gate.then("done")))

    with start(agent) as serving, sync.connect(**services) as helix, ThreadPoolExecutor() as pool:
        run = helix.session(serving.execute(agent, "go").session_id).run()
        watchers = helix.call(lambda h: eventually(lambda: h.store.transactor.backend._watchers))

        def until_watching(expected):
            helix.call(lambda _: eventually(lambda: bool(watchers.topics) == expected))

        with pytest.raises(TimeoutError) as timeout:
            run.result(timeout=0.01)
        until_watching(False)

        pool.submit(lambda: (until_watching(True), signal.pthread_kill(main, signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            run.result()
        until_watching(False)

        for _ in run.events():
            until_watching(True)
            break
        until_watching(False)

        waiting = pool.submit(run.result)
        until_watching(True)
        helix.close()
        serving.call(lambda _: eventually(lambda: gate.open() or True))

        assert serving.session(run.session_id).run().result().output == "done"
    assert isinstance(timeout.value, sync.ResultTimeoutError)
    assert "client is closed" in waiting.exception().message


def test_a_client_that_could_not_connect_tries_again(temporal_address, tmp_path):
    (obstacle := tmp_path / "store.db").mkdir()
    helix = sync.connect(temporal=temporal_address, store=f"sqlite:///{obstacle}")

    with pytest.raises(HelixError, match="Can't open the store"):
        helix.sessions()
    obstacle.rmdir()

    with helix:
        assert helix.sessions() == []
        with pytest.raises(HelixError, match="its own event loop"):
            helix.call(lambda _: helix.sessions())


@on("postgres", "sqlite")
async def test_a_forked_child_connects_for_itself_or_says_why_not(stack, services, tmp_path):
    agent = Agent("echo", model=ScriptedModel(echo))
    await stack.enter_async_context(helix_workers.Worker([agent], **services))
    env = as_variables(services)

    program = await finished(
        *(sys.executable, "-W", "ignore", ROOT / "tests/support/apps/forking.py"),
        cwd=tmp_path,
        env=env,
    )

    assert (program.status, program.err) == (0, ""), program
    unused, parent, used, old_run, after = program.out.splitlines()
    assert (unused, parent, after) == ("re hi 1", "re hi 2", "re hi 3")
    assert "forked after its parent had connected" in used == old_run


async def test_the_script_of_the_howto_runs(wire, tmp_path, temporal_address):
    wire.script("On its way.")

    printed = await run_howto(
        "how-to/sync.md", tmp_path, {"HELIX_TEMPORAL": temporal_address}, slice(1)
    )

    assert printed == "On its way.\ncompleted\n"


@on("sqlite")
async def test_the_view_of_the_howto_runs(stack, services, monkeypatch):
    agent = Agent("support", model=ScriptedModel(echo))
    await stack.enter_async_context(helix_workers.Worker([agent], **services))
    for name, value in as_variables(services).items():
        monkeypatch.setenv(name, value)
    exec(python_blocks("how-to/sync.md")[1], module := {})

    answer = await asyncio.to_thread(module["ask"], "ada", "hi")
    await asyncio.to_thread(module["helix"].close)

    assert answer == {"status": "completed", "answer": "re hi"}


@on("sqlite")
def test_a_memory_is_read_and_deleted(start):
    helix = start(obedient())
    helix.execute("a", "remember tea", owner="ada").result()

    [entry] = helix.memory.search("tea", owner="ada")
    assert helix.memory.delete(entry.id, owner="ada")
    assert helix.memory.list(owner="ada") == []


@on("sqlite")
def test_an_owner_is_erased_and_no_other(start):
    helix = start(Agent("a", model=ScriptedModel(echo)))
    for owner in "ada", "bob":
        helix.execute("a", "hi", session_id=owner, owner=owner).result()

    assert helix.erase(owner="ada").sessions == ("ada",)
    assert [session.id for session in helix.sessions()] == ["bob"]
