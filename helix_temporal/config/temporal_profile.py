"""Temporal's own configuration: its variables, its TOML file, and the PEM files that they name."""

import io
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from temporalio.envconfig import ClientConfigProfile

from helix_temporal.config.text_files import open_text
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import MIB
from helix_temporal.core.redaction import describe

MAX_FILE_LENGTH = 4 * MIB
_PEMS = ("server_root_ca_cert", "client_cert", "client_private_key")


def temporal_config() -> dict[str, Any]:
    """The options for `Client.connect`. The files are read here, as the SDK takes only UTF-8."""
    try:
        file = _config_file()
        profile = ClientConfigProfile.load(config_source=_read(file) if file else None)
        if profile.tls and not profile.tls.disabled:
            sources = {name: getattr(profile.tls, name) for name in _PEMS}
            # What stands around a PEM block is a comment, in any encoding.
            pems: dict[str, Any] = {
                name: _read(path, "replace")
                for name, path in sources.items()
                if isinstance(path, Path)
            }
            profile = replace(profile, tls=replace(profile.tls, **pems))
        return dict(profile.to_client_connect_config())
    except InvalidInputError:
        raise
    except Exception as error:
        raise InvalidInputError(f"Temporal's configuration is bad: {describe(error)}") from None


def _config_file() -> Path | None:
    """The file that the SDK would read, if it is there."""
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    if sys.platform == "darwin":
        folder = "~/Library/Application Support"
    usual = os.path.expanduser(f"{folder}/temporalio/temporal.toml")  # noqa: PTH111 (needs no home)
    name = os.environ.get("TEMPORAL_CONFIG_FILE") or usual
    return Path(name) if os.access(name, os.F_OK) else None


def _read(path: Path, errors: str = "strict") -> str:
    what = f"Temporal's configuration is bad: {str(path)!r}"
    try:
        with io.FileIO(path) as file, open_text(file, errors) as stream:
            text = stream.read(MAX_FILE_LENGTH + 1)
    except UnicodeError:
        raise InvalidInputError(f"{what} is not UTF-8 text. Convert it first.") from None
    if len(text) > MAX_FILE_LENGTH:
        raise InvalidInputError(f"{what} is past the limit of {MAX_FILE_LENGTH:,} characters.")
    return text
