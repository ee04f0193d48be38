"""Encrypting what passes through Temporal."""

from base64 import b64encode
from uuid import uuid4

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client

from helix_temporal import Agent, ErrorCode, HelixError, connect, tool
from helix_temporal.codec import AesGcmCodec
from helix_temporal.core import ids
from helix_temporal.core.errors import ProviderError
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from tests.support.looking import closed, histories, stored_bytes, turn
from tests.support.waiting import eventually

OLD, NEW = (f"{name}:{b64encode(name[0].encode() * 32).decode()}" for name in ("old", "new"))
PLAIN = Payload(metadata={"encoding": b"json/plain"}, data=b'"a secret"')


@tool(client=True, timeout=0.05)
def hurry() -> str: ...


def refuse(request):
    raise ProviderError("secret failure", ErrorCode.PROVIDER_REFUSAL)


async def test_the_first_key_encrypts_and_old_or_plain_payloads_are_still_read():
    rotated = AesGcmCodec.parse(f"{NEW}, {OLD}")
    [before] = await AesGcmCodec.parse(OLD).encode([PLAIN])
    after, again = await rotated.encode([PLAIN, PLAIN])

    assert await rotated.decode([before, after, PLAIN]) == [PLAIN] * 3
    assert after.metadata["encryption-key-id"] == b"new"
    assert after.data != again.data


@pytest.mark.parametrize("keys", [OLD, OLD.replace("old", "new")])
async def test_an_unknown_or_wrong_key_has_a_code(keys):
    with pytest.raises(HelixError, match="key 'new'") as raised:
        await AesGcmCodec.parse(keys).decode(await AesGcmCodec.parse(NEW).encode([PLAIN]))

    assert raised.value.code == "framework_codec_key"


@pytest.mark.parametrize("entry", [NEW[4:], NEW[:-8], "new:é", OLD, ""])
def test_a_bad_entry_is_refused_without_being_quoted(entry):
    with pytest.raises(HelixError, match="Entry 2 of HELIX_CODEC_KEYS") as raised:
        AesGcmCodec.parse(f"{OLD},{entry}")

    assert NEW[4:20] not in raised.value.message


async def test_a_client_of_your_own_may_not_ignore_the_keys(temporal_address, monkeypatch):
    monkeypatch.setenv("HELIX_CODEC_KEYS", NEW)

    with pytest.raises(HelixError, match="has no codec"):
        async with connect(temporal=await Client.connect(temporal_address), store="memory"):
            pass


@pytest.mark.parametrize(("keys", "is_local"), [("", False), (NEW, False), (NEW, True)])
async def test_replies_and_errors_are_readable_in_temporal_only_without_keys(
    temporal_address, monkeypatch, deadlines_left_to_timers, keys, is_local
):
    monkeypatch.setenv("HELIX_CODEC_KEYS", keys)
    child = Agent("x", model=ScriptedModel(refuse), local=is_local)
    script = ScriptedModel(call("subagent__x", message="task"), call("hurry"), "secret reply")
    agent = Agent("a", model=script, tools=[hurry], subagents=[child], local=is_local)

    async with local(
        [agent], temporal=temporal_address, store="memory", timing=Timing(grace=0)
    ) as helix:
        await turn(helix, agent)
        session = helix.session("s")

        async def is_completed():
            return (await session.info()).status == "completed"

        await eventually(is_completed)
        [born] = await session.children()
        runs = [*await session.runs(), *await helix.session(born.id).runs()]
        stored = [each for run in runs for each in await histories(helix, run.workflow_id)]
        timer = ids.deadline_id(await helix.store.transactor.load("s"), 1)
        assert (await closed(helix, timer)).name == "COMPLETED"
        assert "secret failure" in (await session.messages())[2].text

    raw = b"".join(map(stored_bytes, stored))
    assert [text in raw for text in (b"secret reply", b"secret failure")] == [not keys] * 2


async def test_a_run_whose_worker_lacks_its_key_fails_with_a_code(temporal_address, sqlite_url):
    agent = Agent("a", model=ScriptedModel("Hello."))
    where = {"temporal": temporal_address, "store": sqlite_url, "app": uuid4().hex}

    async with (
        Worker([agent], codec=AesGcmCodec.parse(OLD), timing=Timing(grace=0), **where) as worker,
        connect(codec=AesGcmCodec.parse(NEW), **where) as helix,
    ):
        error = (await turn(helix, agent)).error
        retried = await worker.client().session("s").retry()

        assert error.code == "framework_codec_key"
        assert "key 'new'" in error.message
        assert (await retried.result()).output == "Hello."
