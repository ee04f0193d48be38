"""Reads where the Worker is, and its token, from a URL and the environment."""

import os
import re
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Self
from urllib.parse import unquote, urlsplit

import httpx2

from helix_temporal.core.errors import InvalidInputError

TOKEN_VARIABLE = "HELIX_CLOUDFLARE_TOKEN"
DEFAULT_SPACE = "default"


@dataclass(frozen=True)
class Address:
    """A Worker, and a space in it. Two spaces share none of their data."""

    origin: str
    space: str
    token: str = field(repr=False)
    token_source: str
    """Where the token was read from, for a message."""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read `https://[:TOKEN@]HOST[/SPACE]`, which may follow `d1+` or `do+`."""

        def invalid(reason: str) -> InvalidInputError:
            # The URL is not quoted: in one that can't be read, the token could be anywhere.
            return InvalidInputError(f"The Cloudflare Worker's URL is not valid: {reason}.")

        try:
            parts = urlsplit(re.sub(r"^(d1|do)\+", "", url.strip()))
            host, _ = parts.hostname, parts.port
            httpx2.URL(parts.geturl()).host.encode("idna")  # Raises what each request would.
        except (ValueError, httpx2.InvalidURL):
            raise invalid("check its host and port, and percent-encode a token in it") from None
        if parts.scheme not in ("http", "https") or not host or re.search(r"[\s?#]", url.strip()):
            raise invalid("give https://HOST or https://HOST/SPACE")
        if parts.scheme == "http" and not is_loopback(host):
            raise invalid("http would show the token to the network, so use https")
        space = parts.path.strip("/") or DEFAULT_SPACE
        if not re.fullmatch(r"[a-z0-9_-]{1,40}", space):
            raise invalid("its path names a space, in up to 40 of a-z, 0-9, _ and -")
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        in_url = unquote(parts.password or parts.username or "")
        token = (in_url or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not token:
            raise InvalidInputError(f"Set {TOKEN_VARIABLE} to the token of the Worker at {origin}.")
        if not re.fullmatch(r"[!-~]+", token):
            raise InvalidInputError("The Worker's token must be printable ASCII, with no spaces.")
        return cls(origin, space, token, "the token in the URL" if in_url else TOKEN_VARIABLE)

    def __str__(self) -> str:
        return f"{self.origin}/{self.space}"

    def url_of(self, operation: str) -> str:
        """Where an operation such as `stream/read` is."""
        return f"{self}/v1/{operation}"

    @property
    def headers(self) -> dict[str, str]:
        """What every request carries."""
        return {"Authorization": f"Bearer {self.token}"}

    @property
    def is_secure(self) -> bool:
        """False only on loopback, where a request must not go through a proxy."""
        return self.origin.startswith("https:")


def is_loopback(host: str) -> bool:
    """Whether a host's name or address stands for this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
