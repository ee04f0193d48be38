"""The error that an embedded service fails with."""

import sys

from helix_temporal.core.errors import ErrorCode, HelixError


class EmbeddedServiceError(HelixError):
    """A service couldn't be installed or started."""

    default_code = ErrorCode.FRAMEWORK_EMBEDDED_SERVICE


def require_supported_platform() -> None:
    """Refuse Windows, which has neither the locks nor the sessions that supervisors rely on."""
    if sys.platform == "win32":
        raise EmbeddedServiceError(
            "Embedded services don't run on Windows: use WSL, "
            "or set HELIX_TEMPORAL and HELIX_STORE to servers of your own."
        )


def one_line(text: str) -> str:
    """`text` with its line breaks, which a path or a program's output may bring, made spaces."""
    return " ".join(text.splitlines())
