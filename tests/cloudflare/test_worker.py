"""The Worker's door: the token, the routes, checked arguments, and the client's errors."""

import time

import pytest

from helix_temporal import ErrorCode, HelixError
from helix_temporal.cloudflare.client import WorkerClient
from tests.cloudflare.miniflare import TOKEN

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


async def test_a_wrong_token_is_refused_for_good(cloudflare_url):
    error = await error_of(cloudflare_url.replace(TOKEN, "another-token"))
    assert (error.code, error.retryable) == (ErrorCode.VALIDATION_UNAUTHENTICATED, False)
    assert "HELIX_CLOUDFLARE_TOKEN" in error.message


async def test_a_worker_that_is_down_is_worth_a_retry(miniflare, cloudflare_url):
    miniflare.kill()
    error = await error_of(cloudflare_url)
    assert (error.code, error.retryable) == (ErrorCode.STATE_STORE_UNAVAILABLE, True)
    miniflare.start()
    assert await call(cloudflare_url)
