"""The `helix` command. Each subcommand is a module, imported only when it is asked for."""

import gc
import os
import sys
from importlib.metadata import version
from typing import Any

from cyclopts import App, Parameter

from helix_workers.cli.exit_codes import exit_status

COMMANDS = {
    "demo": "Watch a turn survive the death of its worker, and rewind it. Needs no key.",
    "init": "Write a small app with a test.",
    "run": "Run one turn of an agent.",
    "chat": "Hold a conversation with an agent.",
    "dev": "Serve agents, and reload them when their code changes.",
    "worker": "Serve agents until stopped.",
    "serve": "Serve the HTTP API and the console.",
    "sessions": "Look at stored sessions; answer, stop, rewind, branch or delete them.",
    "deploy": "Move between versions, and mend stuck runs.",
    "migrate": "Bring the store up to this release's format.",
    "doctor": "Check the services, their durability, and the workers.",
}
GROUPS = {"sessions", "deploy"}
PACKAGES = {"demo", "init", "dev", *GROUPS}


def main() -> None:
    """Run the command line, and exit with its status."""
    gc.set_threshold(20_000)  # At the default of 700, an eighth of the start-up goes on it.
    _tidy_environment()
    sys.exit(exit_status(lambda: _app()(sys.argv[1:])))


def _tidy_environment() -> None:
    for name, value in list(os.environ.items()):
        if name.startswith(("HELIX_", "TEMPORAL_")) or name.endswith(("_API_KEY", "_BASE_URL")):
            # A shell leaves these in what it takes from a file that was saved on Windows.
            os.environ[name] = value.removeprefix("\ufeff").removesuffix("\r")
        if name.startswith("HELIX_") and not os.environ[name]:  # As in `Settings`: it is unset.
            del os.environ[name]


def _app() -> App:
    app = App(
        name="helix",
        help="Durable LLM agents on Temporal.",
        version=lambda: version("helix-temporal"),
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_int_as_exit_code_else_zero",
        print_error=False,
        exit_on_error=False,
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        # After a command's name, `--version` is the command's own. A group sets itself up.
        own: dict[str, Any] = {} if name in GROUPS else {"version_flags": ()}
        home = __name__ if name in PACKAGES else f"{__name__}.commands"
        app.command(f"{home}.{name}:{name}", help=summary, sort_key=position, **own)
    return app
