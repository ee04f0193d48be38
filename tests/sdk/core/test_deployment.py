"""Which version is current, and where a new run goes."""

from functools import reduce

import pytest

from helix_temporal.core.deployment import MAX_UNNAMED_VERSIONS, Deployment, Version
from helix_temporal.core.errors import HelixError
from helix_temporal.core.session.records import Route


def version(name, *agents, named=False):
    route = Route(version=name, task_queue=name)
    return Version(name=name, named=named, routes=dict.fromkeys(agents, route))


def deployed(*versions):
    return reduce(Deployment.register, versions, Deployment(app="shop"))


def queues(deployment, agent):
    return [route.task_queue for route in deployment.routes(agent)]


def test_a_named_version_stays_current_whatever_registers_later():
    deployment = deployed(
        version("v1", "a", named=True), version("v2", "a", named=True), version("hash", "a")
    )

    assert (deployment.current, queues(deployment, "a")) == ("v1", ["v1"])


def test_edited_code_takes_over_and_another_program_keeps_its_agents():
    deployment = deployed(version("old", "a"), version("other", "b"), version("new", "a"))

    assert queues(deployment, "a") == ["new", "old"]
    assert queues(deployment, "b") == ["other"]


def test_a_version_that_registers_again_is_listed_once_and_comes_first():
    deployment = deployed(version("old", "a"), version("new", "a"), version("old", "a"))

    assert queues(deployment, "a") == ["old", "new"]


def test_only_the_oldest_unnamed_versions_are_forgotten():
    deployment = deployed(version("v1", named=True), *(version(str(n)) for n in range(100)))

    assert deployment.find("v1") and deployment.find("99") and not deployment.find("0")
    assert len(deployment.versions) <= MAX_UNNAMED_VERSIONS + 2


def test_an_app_that_was_never_served_may_yet_be():
    with pytest.raises(HelixError, match="helix worker") as caught:
        deployed().routes("a")

    assert (caught.value.code, caught.value.retryable) == ("framework_no_worker", True)


def test_an_unknown_agent_is_refused_with_the_known_ones():
    with pytest.raises(HelixError, match="serve: a, b") as caught:
        deployed(version("v1", "b", "a", named=True)).routes("c")

    assert caught.value.code == "validation_unknown_agent"
