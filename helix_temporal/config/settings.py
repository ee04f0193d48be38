"""Reads Helix's settings from arguments, then `HELIX_*` variables, then the defaults."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from helix_temporal.core.deployment import DEFAULT_APP
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import InputLimits


class Settings(BaseSettings):
    """Which engine and store to use, and the limits on input."""

    model_config = SettingsConfigDict(
        env_prefix="HELIX_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    engine: Literal["temporal", "dbos", "process", "cloudflare"] = "temporal"
    dbos: str | None = None
    cloudflare: str | None = None
    cloudflare_listen: str = "127.0.0.1:0"
    cloudflare_callback: str | None = None
    temporal: str | None = None
    namespace: str | None = None
    codec_keys: SecretStr | None = None
    store: str = "sqlite"
    stream: str | None = None
    blobs: str | None = None
    app: str = DEFAULT_APP
    data_dir: Path = Path(".helix")
    limits: InputLimits = InputLimits()

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """Build the settings, ignoring arguments that are `None`. Raises `InvalidInputError`."""
        try:
            settings = cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            name = "__".join(map(str, problem["loc"]))
            raise InvalidInputError(
                f"The setting {name} (HELIX_{name.upper()}) is not valid: {problem['msg']}."
            ) from None
        except SettingsError as error:
            raise InvalidInputError(f"A HELIX_ variable is not valid: {error}.") from None
        settings.limits.check_id("The app's name", settings.app)
        return settings


def make_data_folder(path: Path) -> None:
    """Create the data folder if it is missing, with a `.gitignore` that ignores all of it."""
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        (path / ".gitignore").write_text("*\n")
