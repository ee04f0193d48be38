"""Reaching Temporal as production does: over TLS, with an identity, in a namespace."""

from datetime import timedelta
from uuid import uuid4

import pytest
import trustme
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, TLSConfig

from helix_temporal import Agent, HelixError, connect
from helix_temporal.testing import ScriptedModel
from helix_workers import Timing, local
from tests.support.looking import turn
from tests.support.tls import tls_front

AGENT = Agent("a", model=ScriptedModel(lambda request: "Hello."))


@pytest.fixture
def authority():
    return trustme.CA()


async def refusal(**options):
    with pytest.raises(HelixError) as raised:
        async with connect(store="memory", **options):
            pass
    assert "\n" not in raised.value.message
    return raised.value


async def test_a_turn_runs_in_another_namespace_with_an_api_key(temporal_address, authority):
    namespace, plain = uuid4().hex, await Client.connect(temporal_address)
    await plain.workflow_service.register_namespace(
        RegisterNamespaceRequest(
            namespace=namespace, workflow_execution_retention_period=timedelta(days=1)
        )
    )

    async with (
        tls_front(temporal_address, authority) as front,
        local(
            [AGENT],
            temporal=front.address,
            namespace=namespace,
            tls=TLSConfig(server_root_ca_cert=authority.cert_pem.bytes()),
            api_key="the-key",
            store="memory",
            timing=Timing(grace=0),
        ) as helix,
    ):
        assert (await turn(helix, AGENT)).output == "Hello."

    polls = [r for r in front.requests if r[":path"].endswith("/PollWorkflowTaskQueue")]
    assert {request["authorization"] for request in front.requests} == {"Bearer the-key"}
    assert {request["temporal-namespace"] for request in polls} == {namespace}


async def test_mutual_tls_takes_the_certificate_that_the_environment_names(
    temporal_address, authority, monkeypatch, tmp_path
):
    def name(variable, pem):
        pem.write_to_path(tmp_path / variable)
        monkeypatch.setenv(f"TEMPORAL_TLS_{variable}_PATH", str(tmp_path / variable))

    identity = authority.issue_cert("worker.test")
    async with tls_front(temporal_address, authority, mutual=True) as front:
        monkeypatch.setenv("TEMPORAL_ADDRESS", front.address)
        name("SERVER_CA_CERT", authority.cert_pem)
        assert (await refusal()).code == "framework_temporal_unavailable"
        assert not front.requests

        name("CLIENT_CERT", identity.cert_chain_pems[0])
        name("CLIENT_KEY", identity.private_key_pem)
        async with local([AGENT], store="memory", timing=Timing(grace=0)) as helix:
            assert (await turn(helix, AGENT)).output == "Hello."


async def test_an_api_key_is_not_sent_to_a_server_that_is_not_trusted(temporal_address, authority):
    async with tls_front(temporal_address, authority) as front:
        error = await refusal(temporal=front.address, api_key="the-key")

    assert "Its TLS certificate is not trusted (UnknownIssuer)." in error.message
    assert not front.requests


async def test_options_that_would_have_no_effect_are_refused(temporal_address):
    own = await Client.connect(temporal_address)

    assert "Set it on that client" in (await refusal(temporal=own, namespace="other")).message
    assert "need an address" in (await refusal(api_key="the-key")).message
