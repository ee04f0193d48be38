"""Blobs go to R2 as to any S3. Miniflare's R2 has that API, and checks signatures."""

import os

import obstore
import pytest
from obstore.store import S3Store

from helix_temporal import Agent, Attachment
from helix_temporal.stores.bucket import Bucket
from helix_temporal.testing import ScriptedModel
from helix_workers import local
from tests.support.looking import turn
from tests.support.stores import in_full

pytestmark = pytest.mark.cloudflare


@pytest.fixture
def r2(miniflare, cloudflare_url, monkeypatch):
    """The URL of an empty prefix, with the `AWS_*` variables set to reach it."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{miniflare.port}/cdn-cgi/local/r2/s3")
    monkeypatch.setenv("AWS_REGION", "auto")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-r2-key-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-r2-secret")
    return f"s3://helix/{cloudflare_url.rpartition('/')[2]}"


def sizes_in(url):
    objects = obstore.list(S3Store.from_url(url, client_options={"allow_http": True}))
    return [each["size"] for each in objects.collect()]


@pytest.mark.parametrize("store_url", ["d1", in_full("do")], indirect=True)
async def test_an_attachment_stays_in_r2_until_its_session_is_deleted(store_url, r2):
    scan = Attachment(b"%PDF-" + os.urandom(3_000_000), "application/pdf", "scan.pdf")
    agent = Agent("a", model=ScriptedModel("Read."))
    await Bucket(r2).check()

    async with local([agent], engine="process", store=store_url, blobs=r2) as helix:
        await turn(helix, "a", ["Read this", scan])
        [asked, _] = await helix.store.get_messages("s")

        assert asked.parts[1].data == scan.data
        assert max(sizes_in(r2)) >= len(scan.data)

        await helix.session("s").delete()

    assert sizes_in(r2) == []
