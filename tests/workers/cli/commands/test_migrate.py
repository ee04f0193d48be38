"""`helix migrate`."""

from tests.support.servers import PASSWORD, closed_port


async def test_it_migrates_once_and_then_finds_nothing_to_do(bare_project, store_url):
    first = await bare_project.helix("migrate", "--store", store_url)
    second = await bare_project.helix("migrate", "--store", store_url)

    assert (first.status, second.status) == (0, 0), first
    assert "from format 0 to " in first.out
    assert "is up to date" in second.out


async def test_an_unreachable_store_is_named_without_its_password(bare_project):
    with closed_port() as address:
        done = await bare_project.helix("migrate", "--store", f"redis://:{PASSWORD}@{address}")

    assert (done.status, done.out) == (1, "")
    assert f"redis://:***@{address}" in done.err
    assert done.err.endswith("(state_store_unavailable)\n")
