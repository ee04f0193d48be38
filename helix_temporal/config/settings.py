"""Settings: arguments, else `HELIX_*` variables, else the embedded defaults."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.stores.session_store import DEFAULT_APP


class Settings(BaseSettings):
    """Where the services are."""

    model_config = SettingsConfigDict(
        env_prefix="HELIX_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    temporal: str | None = None
    namespace: str | None = None
    codec_keys: SecretStr | None = None
    store: str = "sqlite"
    stream: str | None = None
    app: str = DEFAULT_APP
    data_dir: Path = Path(".helix")
    limits: InputLimits = InputLimits()

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """The settings, where an argument of `None` counts as not given."""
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
    """Make the data folder. One that is new keeps itself out of version control."""
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        (path / ".gitignore").write_text("*\n")
