import pytest

from helix_temporal.cloudflare.address import Address
from helix_temporal.core.errors import InvalidInputError


@pytest.mark.parametrize(
    ("url", "where"),
    [
        ("d1+https://helix.example", "https://helix.example/default"),
        ("do+https://helix.example/staging/", "https://helix.example/staging"),
        (" https://helix.example:8443/\n", "https://helix.example:8443/default"),
        ("do+http://localhost:8787", "http://localhost:8787/default"),
        ("d1+http://[::1]:8787/a_b-1", "http://[::1]:8787/a_b-1"),
    ],
)
def test_a_url_names_a_worker_and_a_space(url, where, monkeypatch):
    monkeypatch.setenv("HELIX_CLOUDFLARE_TOKEN", "from-a-file\r\n")

    address = Address.parse(url)

    assert (str(address), address.token) == (where, "from-a-file")


@pytest.mark.parametrize("user", [":hush%2F1", "hush%2F1", "helix:hush%2F1"])
def test_a_token_in_the_url_comes_first_and_is_never_shown(user, monkeypatch):
    monkeypatch.setenv("HELIX_CLOUDFLARE_TOKEN", "another")

    address = Address.parse(f"d1+https://{user}@helix.example")

    assert address.headers == {"Authorization": "Bearer hush/1"}
    assert "hush" not in f"{address} {address!r} {address.url_of('worker/now')}"


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("d1+http://:hush@helix.example", "use https"),
        ("d1+http://:hush@localhost.example", "use https"),
        ("d1+https://:hush@", "give https://HOST"),
        ("d1+wss://:hush@helix.example", "give https://HOST"),
        ("https://:hush@helix .example", "give https://HOST"),
        ("https://helix.example?key=hush", "give https://HOST"),
        ("https://:hush/1@helix.example", "percent-encode"),
        ("https://:hush@helix..example", "check its host"),
        ("https://:hush@\u200bhelix.example\u201d", "check its host"),
        ("https://:hush@127.0.0.999", "check its host"),
        ("https://hush/hush@helix.example", "names a space"),
        ("https://:hush@helix.example/Staging", "names a space"),
        ("https://:hush@helix.example/a/../b", "names a space"),
        ("https://:hush%0A1@helix.example", "printable ASCII"),
        ("https://helix.example", "Set HELIX_CLOUDFLARE_TOKEN"),
    ],
)
def test_a_url_that_cant_be_used_is_refused_without_its_token(url, advice):
    with pytest.raises(InvalidInputError, match=advice) as raised:
        Address.parse(url)

    assert "hush" not in raised.value.message
