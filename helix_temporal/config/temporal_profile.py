"""Loads Temporal's own configuration: its variables, its TOML file, and their PEM files."""

import io
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from temporalio.envconfig import ClientConfigProfile

from helix_temporal.config.text_files import read_text
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import MIB
from helix_temporal.core.redaction import describe

MAX_FILE_LENGTH = 4 * MIB


def temporal_config() -> dict[str, Any]:
    """The options for `Client.connect`. The files are read here, as the SDK takes only UTF-8."""
    try:
        profile = ClientConfigProfile.load(config_source=_config_text())
        if (tls := profile.tls) and not tls.disabled:
            # Only the comments around a PEM block can be invalid text, so they do no harm.
            paths = {name: path for name, path in vars(tls).items() if isinstance(path, Path)}
            pems: dict[str, Any] = {name: _read(path, "replace") for name, path in paths.items()}
            profile = replace(profile, tls=replace(tls, **pems))
        return dict(profile.to_client_connect_config())
    except InvalidInputError:
        raise
    except Exception as error:
        raise InvalidInputError(f"Temporal's configuration is bad: {describe(error)}") from None


def _config_text() -> str | None:
    """The text of the file that the SDK would read, if there is one."""
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    if sys.platform == "darwin":
        folder = "~/Library/Application Support"
    usual = os.path.expanduser(f"{folder}/temporalio/temporal.toml")  # noqa: PTH111 (needs no home)
    name = os.environ.get("TEMPORAL_CONFIG_FILE") or usual
    return _read(Path(name)) if os.access(name, os.F_OK) else None


def _read(path: Path, errors: str = "strict") -> str:
    what = f"Temporal's configuration is bad: {str(path)!r}"
    try:
        with io.FileIO(path) as file:
            text = read_text(file, MAX_FILE_LENGTH + 1, errors)
    except UnicodeError:
        raise InvalidInputError(f"{what} is not UTF-8 text. Convert it first.") from None
    if len(text) > MAX_FILE_LENGTH:
        raise InvalidInputError(f"{what} is past the limit of {MAX_FILE_LENGTH:,} characters.")
    return text
