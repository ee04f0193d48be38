"""The error that an embedded service fails with."""

import sys
from typing import Any

from helix_temporal.core.errors import ErrorCode, HelixError


class EmbeddedServiceError(HelixError):
    """A service couldn't be installed or started."""

    default_code = ErrorCode.FRAMEWORK_EMBEDDED_SERVICE

    def __init__(self, message: str, *args: Any, **kwargs: Any) -> None:
        # A path or a program's output may hold line breaks, and an error is one line.
        super().__init__(" ".join(message.splitlines()), *args, **kwargs)


def require_supported_platform() -> None:
    """Refuse Windows, which has neither the locks nor the sessions that supervisors rely on."""
    if sys.platform == "win32":
        raise EmbeddedServiceError(
            "Embedded services don't run on Windows: use WSL, "
            "or set HELIX_TEMPORAL and HELIX_STORE to servers of your own."
        )
