"""The numbered SQL scripts that bring a database up to this release."""

from importlib.resources import files

from helix_temporal.core.errors import ErrorCode, HelixError


def scripts(dialect: str) -> list[str]:
    """A dialect's scripts. After the first `n` of them, a database is at version `n`."""
    found = sorted((files(__name__) / dialect).iterdir(), key=lambda script: script.name)
    return [script.read_text("utf-8") for script in found if script.name.endswith(".sql")]


def refuse_newer(what: str, found: int, known: int) -> None:
    """Raise if data has a newer format than this release knows, which might misread or harm it."""
    if found > known:
        raise HelixError(
            f"{what} has format {found}, and this release of Helix reads up to {known}. "
            "Upgrade helix-temporal.",
            ErrorCode.STATE_FORMAT_TOO_NEW,
        )
