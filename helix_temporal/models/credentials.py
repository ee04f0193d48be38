"""Finds the keys and passwords that a model sends, so that errors can be redacted."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic_ai.models import Model

from helix_temporal.core.serialization import to_bytes

_SECRET_NAME = re.compile(r"key|token|secret|password|auth|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://([^/:\s]*):([^/\s]*)@")


def secrets_of(model: Model[Any], headers: object) -> Iterator[str]:
    """The secrets in the model's client, base URL and settings, and in the extra `headers`."""
    client = model.provider.client if model.provider else None
    for attribute in ("api_key", "auth_token"):
        if isinstance(key := getattr(client, attribute, None), str):
            yield key
    for fields in (
        getattr(client, "default_headers", None),
        getattr(client, "default_query", None),
        (model.settings or {}).get("extra_headers"),
        headers,
    ):
        for name, value in fields.items() if isinstance(fields, Mapping) else ():
            if isinstance(value, str) and _SECRET_NAME.search(name):
                yield value.rpartition(" ")[2]
    if login := _URL_PASSWORD.search(str(getattr(client, "base_url", model.base_url))):
        user, password = login.groups()
        yield from (f"{user}:{password}", password, unquote(password))
        yield b64encode(to_bytes(unquote(f"{user}:{password}"))).decode()
