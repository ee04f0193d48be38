"""How an MCP server is reached, by command or by URL, and which parts of that are secret."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from helix_temporal.core.redaction import redact

StrPath: TypeAlias = str | os.PathLike[str]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 6


@dataclass(frozen=True)
class Program:
    """A server that runs as a child process, over stdio."""

    command: StrPath
    args: Sequence[StrPath] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    cwd: StrPath | None

    def __str__(self) -> str:
        return redact(os.fspath(self.command))

    def problem(self) -> str | None:
        """What is wrong with the address, if anything. It quotes nothing that may be secret."""
        if not self.command or not _is_str_or_path(self.command):
            return "needs a command, such as 'uvx'"
        if not isinstance(self.args, list | tuple) or not all(map(_is_str_or_path, self.args)):
            return "needs its args in a list of strings"
        if self.cwd is not None and not _is_str_or_path(self.cwd):
            return f"needs a folder as cwd, not {self.cwd!r}"
        if not isinstance(self.env, Mapping):
            return "needs its env in a dict"
        for name, value in self.env.items():
            if not (isinstance(name, str) and isinstance(value, str)):
                return f"needs a string for {name!r} in env, not a {type(value).__name__}"
        return None

    def redact_secrets(self, text: str) -> str:
        """`text` without the secrets in the program's environment."""
        return _redact_values(
            text, (value for name, value in self.env.items() if _SECRET_NAME.search(name))
        )


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A server at a URL."""

    url: str
    headers: Mapping[str, str]

    def __repr__(self) -> str:
        parts = urlsplit(self.url)  # Some services put the key in the path.
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    def problem(self) -> str | None:
        """What is wrong with the address, if anything. It quotes nothing that may be secret."""
        if not _is_http(self.url):
            return "needs a URL such as 'https://host/mcp', with any password percent-encoded"
        if not isinstance(self.headers, Mapping):
            return "needs its headers in a dict"
        for name, value in self.headers.items():
            if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
                return "has a header whose name HTTP doesn't allow"
            if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
                return f"needs header {name!r} as one line of ASCII, with no space at either end"
        return None

    def redact_secrets(self, text: str) -> str:
        """`text` without the headers' values, and the URL's password and query."""
        parts = urlsplit(self.url)
        password = parts.password or ""
        tokens = [value.rpartition(" ")[2] for value in self.headers.values()]
        query = [value for _, value in parse_qsl(parts.query)]
        return _redact_values(
            text, [password, unquote(password), *self.headers.values(), *tokens, *query]
        )


Address: TypeAlias = Program | Endpoint


def _is_str_or_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_http(url: object) -> bool:
    if not isinstance(url, str) or not url.isprintable():
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _redact_values(text: str, secrets: Iterable[str]) -> str:
    return redact(text, (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET))
