"""Calls the Worker's operations, and turns each way that one can fail into an error with a code."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any

import httpx2

from helix_temporal.cloudflare.address import Address
from helix_temporal.core.errors import HelixError, InvalidInputError, StoreUnavailableError
from helix_temporal.core.redaction import describe, redact

TIMEOUT = 35.0
"""Seconds to wait for an answer. D1 ends a query after 30."""
CONNECTIONS = 32

_ADVICE = {401: " Check {token}.", 404: " Deploy the Worker of this release of Helix."}
"""These refusals count as an outage, so that runs wait out a change of token or a deploy."""


class WorkerClient:
    """A client of one space of the Worker. It connects on first use, and again after `close`.

    `unavailable` makes the error for a call that is worth a retry, and that may have taken effect.
    """

    def __init__(
        self, url: str, unavailable: Callable[[str], HelixError] = StoreUnavailableError
    ) -> None:
        self.address = Address.parse(url)
        self._unavailable = unavailable
        self._http: httpx2.AsyncClient | None = None
        # The pool's own queue takes time that grows with the square of its length.
        self._slots = asyncio.Semaphore(CONNECTIONS)

    async def call(
        self, operation: str, args: Mapping[str, object] | None = None, *, timeout: float = TIMEOUT
    ) -> Any:
        """Run an operation such as `stream/read`, once. Arguments and result are plain JSON."""
        url, body = self.address.url_of(operation), json.dumps(args or {}, separators=(",", ":"))
        try:
            async with self._slots:
                response = await self._connected().post(url, content=body, timeout=timeout)
        except httpx2.HTTPError as error:
            raise self._unavailable(self._says(f"didn't answer. {describe(error)}")) from None
        return self._result(operation, response)

    async def close(self) -> None:
        """Drop the connections."""
        http, self._http = self._http, None
        if http:
            await http.aclose()

    def _connected(self) -> httpx2.AsyncClient:
        if self._http is None:
            self._http = httpx2.AsyncClient(
                headers=self.address.headers | {"Content-Type": "application/json"},
                limits=httpx2.Limits(max_keepalive_connections=CONNECTIONS, keepalive_expiry=4),
                trust_env=self.address.is_secure,
            )
        return self._http

    def _result(self, operation: str, response: httpx2.Response) -> Any:
        status = response.status_code
        try:
            answer = response.json()
            if status == 200:
                return answer
            reason = answer["helix_error"]
        except (ValueError, LookupError, TypeError):
            # Cloudflare's own error page, a login page in front of the Worker, or another site.
            raise self._unavailable(
                self._says(f"was not reached: something else answered, with HTTP {status}.")
            ) from None
        if status == 400:
            raise InvalidInputError(self._says(f"refused {operation}. {reason}"))
        advice = _ADVICE.get(status, "").format(token=self.address.token_source)
        raise self._unavailable(self._says(f"failed at {operation}. {reason}{advice}"))

    def _says(self, what: str) -> str:
        return redact(f"The Worker at {self.address} {what}", [self.address.token])
