"""The Worker's door: the token, the routes, checked arguments, and the client's errors."""

import asyncio
import time

import httpx2
import pytest

from helix_temporal import Agent, ErrorCode, HelixError
from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.testing import ScriptedModel
from helix_workers import local
from tests.cloudflare.miniflare import TOKEN, Miniflare
from tests.support.waiting import Gate, eventually

pytestmark = pytest.mark.cloudflare


async def call(url, operation="worker/now", args=None):
    client = WorkerClient(url)
    try:
        return await client.call(operation, args)
    finally:
        await client.close()


async def error_of(*arguments):
    with pytest.raises(HelixError) as raised:
        await call(*arguments)
    assert TOKEN not in str(raised.value)
    return raised.value


async def test_an_operation_answers_with_json(cloudflare_url):
    before = time.time()
    assert before - 1 < await call(cloudflare_url) < time.time() + 1


@pytest.mark.parametrize(
    ("in_url", "source"), [("", "HELIX_CLOUDFLARE_TOKEN"), ("wrong", "the token in the URL")]
)
async def test_a_wrong_token_is_traced_to_its_source(cloudflare_url, monkeypatch, in_url, source):
    monkeypatch.setenv("HELIX_CLOUDFLARE_TOKEN", "another-token")
    error = await error_of(cloudflare_url.replace(TOKEN, in_url))
    assert (error.code, error.retryable) == (ErrorCode.STATE_STORE_UNAVAILABLE, True)
    assert error.message.endswith(f"Check {source}.")


@pytest.mark.parametrize("header", [None, "", "Bearer", TOKEN, f"Bearer {TOKEN}x"])
def test_no_path_is_served_without_the_token(miniflare, cloudflare_url, header):
    headers = {} if header is None else {"Authorization": header}
    paths = ["/", "/a/v1/worker/now", "/a/v1/stream/wakes", "/a/v1/d1/load", "/a/v1/engine/start"]

    with httpx2.Client(base_url=f"http://127.0.0.1:{miniflare.port}", headers=headers) as http:
        statuses = {http.request(m, path).status_code for m in ("GET", "POST") for path in paths}

    assert statuses == {401}


@pytest.mark.full
@pytest.mark.parametrize("token", [None, " "])
def test_a_worker_that_has_no_token_refuses_all(tmp_path, token):
    with Miniflare(tmp_path, HELIX_TOKEN=token) as bare:
        for header in ("Bearer", "Bearer null", "Bearer undefined"):
            url = f"http://127.0.0.1:{bare.port}/a/v1/worker/now"
            answer = httpx2.post(url, json={}, headers={"Authorization": header})

            assert (answer.status_code, "wrangler secret put" in answer.text) == (401, True)


@pytest.mark.parametrize("operation", ["worker/later", "worker/constructor", "sql/run"])
async def test_an_unknown_operation_says_to_deploy_the_worker(cloudflare_url, operation):
    error = await error_of(cloudflare_url, operation)
    assert (error.code, error.retryable) == (ErrorCode.STATE_STORE_UNAVAILABLE, True)
    assert "Deploy the Worker of this release" in error.message


async def test_a_bad_argument_is_named_and_not_quoted(cloudflare_url):
    error = await error_of(cloudflare_url, "stream/read", {"key": "k", "attempt": "private"})
    assert (error.code, error.retryable) == (ErrorCode.VALIDATION_ERROR, False)
    assert "attempt is not valid" in error.message
    assert "private" not in error.message


async def test_a_worker_that_is_down_is_worth_a_retry(miniflare, cloudflare_url):
    miniflare.kill()
    error = await error_of(cloudflare_url)
    assert (error.code, error.retryable) == (ErrorCode.STATE_STORE_UNAVAILABLE, True)
    miniflare.start()
    assert await call(cloudflare_url)


@pytest.mark.full
async def test_a_run_waits_out_a_time_in_which_the_tokens_differ(tmp_path, monkeypatch):
    gate, refused, result_of = Gate(), [], WorkerClient._result
    agent = Agent("a", model=ScriptedModel(gate.then("Done.")))

    def noting(client, operation, response):
        if response.status_code == 401:
            refused.append(operation)
        return result_of(client, operation, response)

    async def set_token(token):
        worker.variables["HELIX_TOKEN"] = token
        await asyncio.to_thread(worker.restart)

    monkeypatch.setattr(WorkerClient, "_result", noting)
    with Miniflare(tmp_path) as worker:
        async with local([agent], engine="cloudflare", store=f"do+{worker.url('a')}") as helix:
            run = await helix.execute(agent, "Hi")
            await gate.reached()
            await set_token("another-token")
            gate.open()
            await eventually(lambda: len(refused) >= 20)

            await set_token(TOKEN)

            assert (await run.result()).output == "Done."
