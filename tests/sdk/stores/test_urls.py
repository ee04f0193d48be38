"""From a URL to a backend."""

import pytest

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.stores import SessionStore, backend_for


@pytest.mark.parametrize("url", ["", "sqlite://", "sqlite:///", "postgresql://", "x://u:hunter2@h"])
def test_what_names_no_store_is_refused_without_its_password(url):
    with pytest.raises(InvalidInputError, match="is not a store") as caught:
        backend_for(url)

    assert "hunter2" not in caught.value.message


async def test_sessions_outlive_the_store_that_wrote_them(store_url):
    async with SessionStore(backend_for(store_url)) as store:
        created = await store.create_session("s", "agent", state={"n": 1})

    async with SessionStore(backend_for(store_url)) as store:
        assert await store.get_session("s") == created
