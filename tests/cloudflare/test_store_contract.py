"""The contract suite, unchanged, on both stores. The limits of hosted D1 hold in each test."""

import pytest

from helix_temporal.stores import backend_for
from helix_temporal.testing import BackendContract
from helix_temporal.testing.contract.commits import CommitContract

pytestmark = pytest.mark.cloudflare


class OnBothStores:
    @pytest.fixture(params=["d1", "do"])
    def new_backend(self, request, cloudflare_url):
        return lambda: backend_for(f"{request.param}+{cloudflare_url}")


@pytest.mark.full
class TestContract(OnBothStores, BackendContract):
    pass


class TestCommits(OnBothStores, CommitContract):
    """The part that is quick enough for every change."""
