"""What the contract doesn't ask of the two stores: sizes, limits, formats and lost answers."""

import asyncio
import os

import pytest

from helix_temporal import ErrorCode, HelixError
from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.core.errors import StoreUnavailableError
from helix_temporal.stores import Delete, Put, Query, SessionStore, Stored, backend_for
from helix_temporal.stores.backends.cloudflare import backend as cloudflare
from helix_temporal.stores.search_index import Document, Entry, Match
from helix_temporal.testing.contract.scenarios import put, said

pytestmark = pytest.mark.cloudflare

MB = 1_000_000


@pytest.fixture(params=["d1", "do"])
def url(request, cloudflare_url):
    return f"{request.param}+{cloudflare_url}"


@pytest.fixture
async def store(url, stack):
    return await stack.enter_async_context(SessionStore(backend_for(url)))


@pytest.fixture
def backend(store):
    return store.transactor.backend


@pytest.fixture
async def worker(cloudflare_url):
    client = WorkerClient(cloudflare_url)
    yield client
    await client.close()


def put_record(key, record, expected=None, revision="1", **index):
    return Put(key, expected, Stored(revision, record), put(key, **index).index)


async def test_a_long_record_is_listed_and_leaves_no_chunk_to_a_shorter_one(backend):
    record = os.urandom(3 * MB)
    await backend.commit([put_record("t:a", record, due_at=1), put("t:b", due_at=2)])

    assert await backend.list_sessions(Query(limit=5)) == [b"t:b@1", record]
    assert await backend.list_due("app", 5, 5) == [record, b"t:b@1"]
    assert [entry.stored.record for entry in await backend.search_index.read(["t:a"])] == [record]

    await backend.commit([put("t:a", "1", "2")])
    assert await backend.load("t:a") == Stored("2", b"t:a@2")


@pytest.mark.full
async def test_more_than_one_answer_holds_is_read_in_pages(backend):
    data = [os.urandom(size) for size in (7 * MB, 0, 3 * MB, 4 * MB, 1)]
    records = {f"n{' ' * n}": each for n, each in enumerate(data)}
    await backend.commit([put("t:a", entries=[("rows", *each) for each in enumerate(data)])])
    await backend.commit([put("t:b", records=[("blob", *each) for each in records.items()])])

    assert await backend.read_log("t:a", "rows", 0, 2**63) == data
    assert await backend.list_records("t:b", "blob") == records
    assert await backend.get_records("t:b", "blob", [*records, "other"]) == records


@pytest.mark.full
async def test_a_message_of_the_greatest_allowed_size_is_stored(backend, store):
    data = os.urandom(store.limits.message_bytes)

    assert await backend.commit([put("t:a", records=[("blob", "x", data)])])

    assert await backend.get_records("t:a", "blob", ["x"]) == {"x": data}


async def test_a_long_value_is_compared_whole(backend):
    value = os.urandom(2 * MB)
    assert await backend.swap_value("v", None, value)

    assert not await backend.swap_value("v", value[:-1], b"x")
    assert await backend.get_value("v") == value
    assert await backend.list_sessions(Query(limit=5)) == []


async def test_listings_go_on_past_a_page_among_equal_times(backend):
    writes = [put(f"t:{n:03d}", due_at=n // 400) for n in range(600)]
    keys, records = [write.key for write in writes], [write.stored.record for write in writes]
    await backend.commit(writes)

    assert await backend.list_sessions(Query(limit=10**30)) == records[::-1]
    assert await backend.list_due("app", 1, 599) == records[:599]
    assert await backend.revisions([*keys, "t:gone"]) == dict.fromkeys(keys, "1")


async def test_times_that_javascript_would_round_are_exact(backend):
    distant = 253_402_300_799_999_999
    await backend.commit([put("t:a", due_at=distant), put("t:b", app="early", due_at=-1)])

    assert await backend.next_due_of_each(["app", "none", "early"]) == [distant, None, -1]
    assert await backend.list_due("app", distant - 1, 5) == []
    assert await backend.list_due("app", distant, 5) == [b"t:a@1"]


@pytest.mark.full
async def test_the_largest_search_documents_are_stored_and_found(backend):
    index, terms = backend.search_index, frozenset(f"w{n:09d}" for n in range(101_000))
    writes = [put(f"t:{n}") for n in range(9)]
    entries = [Entry(w.key, w.key, w.stored, Document(1, "[]", "label", terms)) for w in writes]
    await backend.commit(writes)

    await index.write(entries)

    assert await index.read([write.key for write in writes]) == entries
    assert await index.stale() == ([], False)
    match = Match(frozenset(), frozenset({"w000100999"}), "absent")
    assert await index.find(Query(limit=1), match) == [b"t:8@1"]


async def test_a_late_search_document_replaces_no_newer_one(backend):
    index, first, second = backend.search_index, put("t:a"), put("t:a", "1", "2")
    old = Entry("t:a", "t:a", first.stored, Document(1, "[]", "old", frozenset({"old"})))
    new = Entry("t:a", "t:a", second.stored, Document(2, "[]", "new", frozenset({"new"})))
    await backend.commit([first])
    await backend.commit([second])

    await index.write([old])
    assert await index.stale() == (["t:a"], False)
    await index.write([new])
    await index.write([old])

    assert await index.read(["t:a"]) == [new]
    assert await index.stale() == ([], False)


@pytest.mark.parametrize("url", ["d1"], indirect=True)
async def test_no_everyday_operation_reads_more_rows_in_a_fuller_store(backend, worker):
    index = backend.search_index
    document = Document(1, "[]", "label", frozenset({"word"}))
    rows = [("rows", n, b"x") for n in range(2000)]
    records = [("run", str(n), b"x") for n in range(2000)]
    await backend.commit([put(f"t:{n}", due_at=n) for n in range(2000)])
    await backend.commit([put("t:a", entries=rows, records=records)])
    operations = {
        "load": lambda: backend.load("t:a"),
        "commit": lambda: backend.commit([put("t:a", "1", "2", records=records[:2])]),
        "delete": lambda: backend.commit([Delete("t:7", "1")]),
        "read_log": lambda: backend.read_log("t:a", "rows", 1000, 1002),
        "get_records": lambda: backend.get_records("t:a", "run", ["5", "999"]),
        "list_sessions": lambda: backend.list_sessions(Query(2, app="app", before="t:5")),
        "list_by_status": lambda: backend.list_sessions(Query(2, app="app", status="paused")),
        "list_by_owner": lambda: backend.list_sessions(Query(2, app="app", owner="ada")),
        "list_due": lambda: backend.list_due("app", 2000, 2),
        "next_due": lambda: backend.next_due("app"),
        "revisions": lambda: backend.revisions(["t:a", "t:5"]),
        "read_documents": lambda: index.read(["t:a", "t:5"]),
        "write_documents": lambda: index.write([Entry("t:5", "t:5", Stored("1", b""), document)]),
        "get_record_of_each": lambda: index.get_record_of_each(["t:a", "t:5"], "run", "5"),
    }

    read = {}
    for name, operation in operations.items():
        before = await worker.call("faults/rows_read")
        await operation()
        read[name] = await worker.call("faults/rows_read") - before

    assert {name: count for name, count in read.items() if count > 60} == {}


async def test_a_commit_whose_acknowledgement_is_lost_raises_and_has_landed(backend, worker):
    write = put("t:a", entries=[("rows", 0, b"x")], due_at=1)
    await worker.call("faults/lose_acknowledgement")

    with pytest.raises(StoreUnavailableError, match="connection lost"):
        await backend.commit([write])

    assert not await backend.commit([write])
    assert await backend.read_log("t:a", "rows", 0, 9) == [b"x"]
    assert await backend.list_due("app", 1, 9) == [b"t:a@1"]
    assert await backend.commit([Delete("t:a", "1")])
    assert await backend.list_sessions(Query(limit=9)) == []


@pytest.mark.full
async def test_what_was_acknowledged_survives_a_kill(store, miniflare):
    await store.create_session("s", "agent", messages=said("pineapple"))

    await asyncio.to_thread(miniflare.restart)

    assert await store.get_messages("s") == said("pineapple")
    assert [session.id for session in await store.list_sessions(search="pineapple")] == ["s"]


async def test_spaces_and_kinds_of_store_share_nothing(backend, url, stack):
    await backend.commit([put("t:a")])
    await backend.swap_value("v", None, b"x")
    other_kind = {"d1": "do", "do": "d1"}[url[:2]] + url[2:]

    for other_url in f"{url}-2", other_kind:
        other = backend_for(other_url)
        await stack.enter_async_context(SessionStore(other))
        assert (await other.load("t:a"), await other.get_value("v")) == (None, None)
        assert await other.list_sessions(Query(limit=9)) == []


async def test_an_examination_migrates_nothing_and_opening_does(url):
    for _ in range(2):
        assert (await backend_for(url).check_health()).found == 0

    async with SessionStore(backend_for(url)):
        health = await backend_for(url).check_health()

    assert health.found == health.known == cloudflare.FORMAT


@pytest.mark.parametrize(
    ("ours", "code", "advice"),
    [
        (cloudflare.FORMAT - 1, ErrorCode.STATE_FORMAT_TOO_NEW, "Upgrade helix-temporal"),
        (cloudflare.FORMAT + 1, ErrorCode.STATE_SCHEMA_MISMATCH, "Deploy the Worker"),
    ],
)
async def test_a_worker_of_another_format_is_refused(url, monkeypatch, ours, code, advice):
    monkeypatch.setattr(cloudflare, "FORMAT", ours)

    with pytest.raises(HelixError, match=advice) as raised:
        await backend_for(url).open()

    assert raised.value.code == code


async def test_a_store_that_a_later_worker_has_migrated_is_refused(store, url, worker):
    table = f'"{worker.address.space}/helix_migrations"' if url[:2] == "d1" else "helix_migrations"
    await worker.call(
        "faults/run_in_d1" if url[:2] == "d1" else "faults/run_in_index",
        {"sql": f"INSERT INTO {table} VALUES (?)", "values": [cloudflare.FORMAT + 1], "times": 1},
    )

    with pytest.raises(HelixError) as raised:
        await backend_for(url).open()

    assert raised.value.code == ErrorCode.STATE_FORMAT_TOO_NEW


async def test_malformed_arguments_are_refused_and_change_nothing(backend, url, worker):
    good = {"key": "t:a", "expected": None}
    good["put"] = {"revision": "1", "record": "", "index": None, "items": []}

    for bad in {"key": "t:\0"}, {"expected": 1}, {"put": good["put"] | {"record": "not base64"}}:
        with pytest.raises(HelixError) as raised:
            await worker.call(f"{url[:2]}/commit", {"writes": [good, good | bad]})
        assert raised.value.code == ErrorCode.VALIDATION_ERROR

    assert await backend.load("t:a") is None


@pytest.mark.parametrize(
    ("place", "statement", "limit"),
    [
        *(
            (place, statement, limit)
            for place in ("d1", "index")
            for statement, limit in [
                ({"values": ["x" * (2 * MB + 1)]}, "bytes in a row"),
                ({"values": [1] * 101}, "parameters"),
                ({"sql": "SELECT ?" + " " * 100_000}, "bytes in a statement"),
            ]
        ),
        ("d1", {"times": 1001}, "queries in an invocation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_the_hosted_limits_are_enforced_in_these_tests(worker, place, statement, limit):
    small = {"sql": "SELECT ?", "values": [1], "times": 1}
    await worker.call(f"faults/run_in_{place}", small)

    with pytest.raises(HelixError, match=rf"Over the hosted limit: \d+ {limit}"):
        await worker.call(f"faults/run_in_{place}", small | statement)
