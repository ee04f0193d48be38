"""How the engine finds the Worker."""

import pytest

from helix_temporal import connect
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.stores import backend_for


async def test_a_store_that_has_no_url_names_no_worker():
    with pytest.raises(InvalidInputError, match="Set HELIX_CLOUDFLARE"):
        async with connect(engine="cloudflare", store=backend_for("memory")):
            pass
