"""A worker's port: who may call it, and the settings that say where it is."""

import httpx2
import pytest

from helix_temporal import HelixError, connect
from helix_temporal.cloudflare.address import Address
from helix_temporal.config.settings import Settings
from helix_temporal.engine.cloudflare.commands import Answer, End
from helix_workers.cloudflare.listener import Listener
from helix_workers.within_step.attempts import WorkerStoppingError

LOCAL = Address.parse("http://:dummy@127.0.0.1:8787")
HOSTED = Address.parse("https://:dummy@helix.example")
CALL = {"id": "run", "kind": "turn", "queue": "ours", "input": "{}"}


def listener(address=LOCAL, **settings):
    return Listener.of(Settings(**{f"cloudflare_{k}": v for k, v in settings.items()}), address)


async def test_only_a_call_with_the_token_for_one_of_its_queues_is_answered():
    answered = []

    async def answer(call):
        if call.id == "late":
            raise WorkerStoppingError
        answered.append(call.id)
        return Answer(command=End())

    async with (
        listener().serving("w1", ["ours"], answer) as url,
        httpx2.AsyncClient(trust_env=False) as http,
    ):

        async def status(body, token=b"Bearer dummy"):
            headers = {"Authorization": token} if token else {}
            return (await http.post(url, json=body, headers=headers)).status_code

        for token in (None, b"Bearer dumm", b"dummy", "Bearer dümmy".encode()):
            assert await status(CALL, token) == 401
        assert await status({"id": "run"}) == 400
        assert await status(CALL | {"queue": "theirs"}) == 421
        assert await status(CALL | {"id": "late"}) == 503
        assert (await http.get(url)).status_code == 401
        assert (await http.get(url, headers=LOCAL.headers)).text == "w1"
        assert answered == []
        assert (await status(CALL), answered) == (200, ["run"])


async def test_the_url_of_a_proxy_is_announced_and_a_taken_port_names_its_setting():
    proxied = listener(HOSTED, callback="https://w1.example/helix")
    async with proxied.serving("w1", [], None) as url:
        assert url == "https://w1.example/helix"

    async with listener().serving("w1", [], None) as url:
        with pytest.raises(HelixError, match="Check HELIX_CLOUDFLARE_LISTEN"):
            async with listener(listen=url.removeprefix("http://")).serving("w1", [], None):
                pass


@pytest.mark.parametrize(
    ("address", "settings", "said"),
    [
        (HOSTED, {}, "Set HELIX_CLOUDFLARE_CALLBACK"),
        (LOCAL, {"listen": "0.0.0.0:8080"}, "Set HELIX_CLOUDFLARE_CALLBACK"),
        (HOSTED, {"callback": "http://127.0.0.1:8080"}, "is an https URL"),
        (LOCAL, {"callback": "http://w1.example"}, "is an https URL"),
        (HOSTED, {"callback": "w1.example"}, "is an https URL"),
        (HOSTED, {"callback": "https://w1.example:port"}, "is an https URL"),
        (LOCAL, {"listen": "8080"}, "is HOST:PORT"),
        (LOCAL, {"listen": "localhost:99999"}, "is HOST:PORT"),
        (LOCAL, {"listen": "http://localhost:8080"}, "is HOST:PORT"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(address, settings, said):
    with pytest.raises(HelixError, match=said):
        listener(address, **settings)


async def test_another_engine_refuses_the_url_of_a_worker():
    with pytest.raises(HelixError, match="--engine cloudflare"):
        async with connect(engine="process", store="memory", cloudflare=str(LOCAL)):
            pass
