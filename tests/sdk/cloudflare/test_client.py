"""What the client makes of answers that don't come from the Worker, or that quote its token."""

import pytest
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

from helix_temporal.asgi_server import listening
from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.core.errors import StoreUnavailableError
from helix_temporal.stores import backend_for


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (HTMLResponse("<h1>Error 1027</h1>", 429), "something else answered, with HTTP 429"),
        (HTMLResponse("<h1>Sign in</h1>"), "something else answered, with HTTP 200"),
        (RedirectResponse("/login", 302), "something else answered, with HTTP 302"),
        (JSONResponse(["gone"], 404), "something else answered, with HTTP 404"),
        (JSONResponse({"helix_error": "Saw hush-hush."}, 503), "failed at worker/now. Saw ***."),
    ],
)
async def test_what_is_no_refusal_of_the_workers_is_worth_a_retry(answer, says, stack):
    url = await stack.enter_async_context(listening(answer, "127.0.0.1", 0))
    client = WorkerClient(url.replace("//", "//:hush-hush@"))
    stack.push_async_callback(client.close)

    with pytest.raises(StoreUnavailableError) as raised:
        await client.call("worker/now")

    assert says in raised.value.message
    assert "hush" not in raised.value.message


@pytest.mark.parametrize("answer", [{"ok": True}, None, []])
async def test_a_site_that_answers_all_with_json_is_not_taken_for_a_store(answer, stack):
    url = await stack.enter_async_context(listening(JSONResponse(answer), "127.0.0.1", 0))

    with pytest.raises(StoreUnavailableError, match="something else answered"):
        await backend_for(url.replace("http://", "do+http://:hush-hush@")).open()


async def test_a_token_for_loopback_goes_through_no_proxy(closed_port, stack, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{closed_port}")
    monkeypatch.setenv("no_proxy", "")
    url = await stack.enter_async_context(listening(JSONResponse(1.5), "127.0.0.1", 0))
    client = WorkerClient(url.replace("//", "//:hush-hush@"))
    stack.push_async_callback(client.close)

    assert await client.call("worker/now") == 1.5
