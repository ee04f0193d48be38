"""What the store and the clients load."""

import subprocess
import sys

import pytest

UNUSED = ["cryptography", "docstring_parser", "jsonschema", "mcp"]
WORKSPACE_TOOLS = ["helix_temporal.workspaces.file_tools", "helix_temporal.workspaces.shell_tool"]


@pytest.mark.parametrize(
    ("module", "also_unused"),
    [
        ("helix_temporal.stores", ["helix_temporal.definitions", "helix_temporal.models"]),
        ("helix_temporal.sync", ["helix_temporal.mcp"]),
        ("helix_temporal.mcp", []),
    ],
)
def test_an_import_loads_nothing_that_only_a_worker_needs(module, also_unused):
    program = f"import sys, {module}; print(*sys.modules)"

    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    loaded = set(ran.stdout.split())
    assert module in loaded, ran.stderr
    assert not loaded & {*UNUSED, *WORKSPACE_TOOLS, *also_unused}
