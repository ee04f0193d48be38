"""Chooses a test's engine, and looks at a workflow on any."""

import pytest

from tests.support.waiting import eventually

OTHER_ENGINES = {"process": ("sqlite", "postgres", "redis"), "dbos": ("postgres", "sqlite")}
"""The engines beside Temporal, and the stores that each is tested with, its usual one first."""

ALL_OTHER_ENGINES = OTHER_ENGINES | {"cloudflare": ("sqlite",)}
"""With the one whose cases need Miniflare, and so the marks that `marks_of` gives."""


def marks_of(*engines):
    """What a case on these engines must be marked with."""
    return [pytest.mark.cloudflare, pytest.mark.full] if "cloudflare" in engines else []


def engine_options(engine, request):
    """The options with which `connect`, `Worker` and `local` reach `engine`."""
    if engine == "temporal":
        return {"temporal": request.getfixturevalue("temporal_address")}
    options = {"engine": engine, "data_dir": str(request.getfixturevalue("tmp_path") / "engine")}
    if engine == "dbos":
        kind = "postgres" if request.getfixturevalue("store_url").startswith("post") else "sqlite"
        options["dbos"] = request.getfixturevalue(f"dbos_on_{kind}")
    if engine == "cloudflare":
        options["cloudflare"] = request.getfixturevalue("cloudflare_url")
    return options


def as_variables(options):
    """The same options for another process."""
    return {f"HELIX_{name.upper()}": value for name, value in options.items()}


async def ended(helix, workflow_id):
    """Wait for a workflow to end, and give how it did: `completed`, `failed` or `terminated`."""

    async def how():
        execution = await helix._dispatcher.engine.describe(workflow_id)
        return execution and execution.ended

    return await eventually(how)


async def removed(helix, workflow_id):
    """Wait for a workflow's history to be gone."""

    async def is_gone():
        return await helix._dispatcher.engine.describe(workflow_id) is None

    await eventually(is_gone)
