"""The list of tested versions is whole, and what we use of libraries' internals still holds.

Each library with a test here is bounded in `pyproject.toml` to the releases that were tried.
"""

import re
import signal
import tomllib
from copy import deepcopy
from pathlib import Path

import httpx2
import pytest
from fastapi import FastAPI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from packaging.requirements import Requirement
from packaging.version import Version
from pydantic import BaseModel, field_serializer, model_serializer
from pydantic_core import SchemaValidator
from temporalio import activity, workflow

from helix_temporal.asgi_server import listening

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
LISTED = PYPROJECT["tool"]["uv"]["constraint-dependencies"]
TESTED = dict(line.split("==") for line in LISTED)
REQUIRED = {
    requirement.name: requirement.specifier
    for requirement in map(
        Requirement, PYPROJECT["project"]["dependencies"] + PYPROJECT["dependency-groups"]["dev"]
    )
}


def test_every_dependency_has_one_tested_version_and_no_address():
    assert [line for line in LISTED if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []
    assert len(TESTED) == len(LISTED)
    assert [name for name in REQUIRED if name not in TESTED] == [], "Run .ci/versions refresh."


@pytest.mark.parametrize(
    "name",
    [
        "anthropic",
        "asyncpg",
        "dbos",
        "opentelemetry-api",
        "pydantic",
        "pydantic-ai-slim",
        "temporalio",
        "uvicorn",
    ],
)
def test_a_library_whose_internals_we_use_ends_at_the_tested_release(name):
    tested = Version(TESTED[name])
    assert f"{tested.major}.{tested.minor + 1}" not in REQUIRED[name]


def test_a_tracer_holds_its_id_generator_and_sampler():
    """For `helix_temporal.tracing`. Without them, a run's steps would lose their parent span."""
    ids = RandomIdGenerator()
    tracer = TracerProvider(ALWAYS_OFF, id_generator=ids).get_tracer("test")

    assert (vars(tracer)["id_generator"], tracer.sampler) == (ids, ALWAYS_OFF)


def test_a_validator_can_be_built_without_a_model_s_own():
    """For `helix_temporal.definitions.round_trip`."""

    class Price(BaseModel):
        cents: int

    schema = deepcopy(Price.__pydantic_core_schema__)
    schema["schema"]["fields"]["cents"]["schema"] = {"type": "str"}

    assert SchemaValidator(schema, _use_prebuilt=False).validate_json('{"cents":"x"}').cents == "x"


def test_a_pydantic_model_lists_its_serializers():
    """For `helix_temporal.json_values`."""

    class Price(BaseModel):
        cents: int

        @field_serializer("cents")
        def one(self, cents):
            return cents

        @model_serializer
        def whole(self):
            return {}

    own = Price.__pydantic_decorators__
    assert (list(own.field_serializers), list(own.model_serializers)) == (["one"], ["whole"])


@workflow.defn(name="renamed")
class Loop:
    @workflow.run
    async def run(self) -> None: ...


def test_temporal_says_what_its_decorators_have_marked():
    """For finding the workflows and activities of an app."""

    @activity.defn
    async def marked(): ...

    async def plain(): ...

    assert workflow._Definition.from_class(Loop).name == "renamed"
    assert workflow._Definition.from_class(object) is None
    assert activity._Definition.from_callable(marked)
    assert activity._Definition.from_callable(plain) is None


async def test_uvicorn_leaves_the_signals_to_us():
    """`helix_temporal.asgi_server` overrides `capture_signals`, which uvicorn doesn't document."""
    app, before, during = FastAPI(), signal.getsignal(signal.SIGTERM), []

    @app.get("/")
    async def look():
        during.append(signal.getsignal(signal.SIGTERM))

    async with listening(app, "127.0.0.1", 0) as url, httpx2.AsyncClient(trust_env=False) as http:
        await http.get(url)

    assert during == [before]
