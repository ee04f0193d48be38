"""Makes a provider's words fit to show: one short line, with no key or password in it."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic_ai.models import Model

from helix_temporal.core.serialization import to_bytes, well_formed

MAX_LINE_LENGTH = 500

_SECRET_NAME = re.compile(r"key|token|secret|password|auth|cookie", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"_(API_KEY|TOKEN|SECRET|ACCESS_KEY|PASSWORD)$")
_URL_PASSWORD = re.compile(r"://([^/:\s]*):([^/\s]*)@")
_SECRET_SHAPE = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=Bearer )\S{12,}|\bsk-[\w*-]{8,}")


class Redactor:
    """Knows the secrets of some models and of `headers`, and those in the environment."""

    def __init__(self, models: Iterable[Model[Any]], headers: object = None) -> None:
        secrets = {secret.strip() for model in models for secret in _secrets_of(model, headers)}
        secrets |= {
            value.strip()
            for name, value in os.environ.items()
            if _SECRET_VARIABLE.search(name) and len(value) >= 8
        }
        self._secrets = sorted(secrets - {""}, key=len, reverse=True)

    def line(self, text: str) -> str:
        """`text` as it may appear in an error."""
        for secret in self._secrets:
            # A placeholder key, such as "x", must not eat into ordinary words.
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            text = re.sub(edge + re.escape(secret) + edge, "***", text)
        text = _SECRET_SHAPE.sub("***", text)
        text = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", well_formed(text)).split())
        return text if len(text) <= MAX_LINE_LENGTH else text[:MAX_LINE_LENGTH] + "..."


def _secrets_of(model: Model[Any], headers: object) -> Iterator[str]:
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
        yield from (password, unquote(password))
        yield b64encode(to_bytes(unquote(f"{user}:{password}"))).decode()
