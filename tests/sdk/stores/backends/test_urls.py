"""From a URL to a backend."""

import pytest

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.stores import SessionStore, backend_for, stream_for


@pytest.mark.parametrize("url", ["", "sqlite://", "sqlite:///", "postgresql://", "x://u:hunter2@h"])
def test_what_names_no_store_is_refused_without_its_password(url):
    with pytest.raises(InvalidInputError, match="is not a store") as caught:
        backend_for(url)

    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
@pytest.mark.parametrize("mark", "/?#@[ ")
def test_a_password_that_a_driver_would_misread_and_quote_is_refused(scheme, mark):
    for read in backend_for, stream_for:
        with pytest.raises(InvalidInputError, match="percent-encoded") as caught:
            read(f"{scheme}://user:hunter{mark}hunter@127.0.0.1/0")

        assert "hunter" not in caught.value.message


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:a%2Fb%40@[::1]:5432/db?application_name=me@home",
        "postgresql:///db?host=/run/postgresql&user=me@home",
        "rediss://:a+b=@127.0.0.1/2?prefix=shop:eu",
    ],
)
def test_an_unusual_url_is_accepted(url):
    backend_for(url)


@pytest.mark.parametrize("url", ["redis://:hunter2", "redis://127.0.0.1?prefix={a}", "memory"])
def test_what_names_no_stream_is_refused(url):
    with pytest.raises(InvalidInputError) as caught:
        stream_for(url)

    assert "hunter2" not in caught.value.message


async def test_sessions_outlive_the_store_that_wrote_them(store_url):
    async with SessionStore(backend_for(store_url)) as store:
        created = await store.create_session("s", "agent", state={"n": 1})

    async with SessionStore(backend_for(store_url)) as store:
        assert await store.get_session("s") == created
