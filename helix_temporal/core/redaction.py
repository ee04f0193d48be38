"""Keeps passwords out of the messages that quote URLs and other programs' errors."""

import os
import re

MAX_DETAIL_LENGTH = 2000
SECRET_NAMES = ("_KEY", "_KEYS", "_TOKEN", "_SECRET", "PASSWORD")
"""How the names of the variables that hold keys end."""
SHORTEST_KEY = 12

# A user name may hold an `@`, as Azure's do.
_USERINFO = re.compile(r"(://[^/:\s]*:)\S*@")
_PARAMETER = re.compile(r"((?:password|secret|token|api[_-]?key)=)[^&\s]+", re.IGNORECASE)
_BEARER = re.compile(r"(Bearer\s+)[\w.~+/=-]{12,}")


def redact(text: str) -> str:
    """`text` without the passwords of its URLs, bearer tokens, and this process's keys."""
    for name, value in os.environ.items():
        if name.endswith(SECRET_NAMES) and len(value) >= SHORTEST_KEY:
            text = text.replace(value, "***")
    text = _BEARER.sub(r"\1***", text)
    return _PARAMETER.sub(r"\1***", _USERINFO.sub(r"\1***@", text))


def describe(error: BaseException) -> str:
    """An exception in one line."""
    text = str(error)
    words = text[:MAX_DETAIL_LENGTH].split()
    if len(text) > MAX_DETAIL_LENGTH and words:
        # A URL that is cut before its `@` would not be seen to have a password.
        words[-1] = "".join(words[-1].partition("://")[:2]) + "..."
    detail = redact(" ".join(words))
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
