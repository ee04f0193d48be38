"""Keeps passwords out of the messages that quote URLs and other programs' errors."""

import re

_USERINFO = re.compile(r"(://[^/:@\s]*:)\S*@")
_PARAMETER = re.compile(r"((?:password|secret|token|api[_-]?key)=)[^&\s]+", re.IGNORECASE)


def redact(text: str) -> str:
    """`text` without the passwords of any URLs in it."""
    return _PARAMETER.sub(r"\1***", _USERINFO.sub(r"\1***@", text))


def describe(error: BaseException) -> str:
    """An exception in one line."""
    detail = redact(" ".join(str(error)[:2000].split()))
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
