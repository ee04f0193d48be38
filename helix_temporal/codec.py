"""Encrypts what passes through Temporal."""

import os
import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)

from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError

ENCRYPTED = b"binary/encrypted"
KEY_ID = "encryption-key-id"
KEY_BYTES = 32
NONCE_BYTES = 12

_ENTRY = re.compile(r"([\w.-]{1,32}):(\S+)", re.ASCII)


class CodecKeyError(HelixError):
    """A payload was encrypted with a key that this process doesn't have."""

    default_code = ErrorCode.FRAMEWORK_CODEC_KEY
    default_retryable = True


class AesGcmCodec(PayloadCodec):
    """AES-256-GCM. The first of `keys` encrypts, and each decrypts the payloads that name it."""

    def __init__(self, keys: Mapping[str, bytes]) -> None:
        # Imported here, since a process without keys has no use for it.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if not keys or any(len(key) != KEY_BYTES for key in keys.values()):
            raise InvalidInputError(f"The codec needs one or more keys, of {KEY_BYTES} bytes each.")
        self._ciphers = {name: AESGCM(key) for name, key in keys.items()}
        self._current = next(iter(keys))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The codec for a value of `HELIX_CODEC_KEYS`: `ID:BASE64`, with commas between."""
        keys: dict[str, bytes] = {}
        for position, entry in enumerate(text.split(","), 1):
            name, key = _read_entry(entry)
            if len(key) != KEY_BYTES or name in keys:
                raise InvalidInputError(
                    f"Entry {position} of HELIX_CODEC_KEYS is not valid. Each is ID:KEY, with an "
                    f"id of its own and a key from `openssl rand -base64 {KEY_BYTES}`."
                )
            keys[name] = key
        return cls(keys)

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """Encrypt each payload whole, with its metadata."""
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """Decrypt. A plain payload, from before there were keys, passes as it is."""
        return [self._decrypt(each) if is_encrypted(each) else each for each in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(NONCE_BYTES)
        sealed = self._ciphers[self._current].encrypt(nonce, payload.SerializeToString(), None)
        metadata = {"encoding": ENCRYPTED, KEY_ID: self._current.encode()}
        return Payload(metadata=metadata, data=nonce + sealed)

    def _decrypt(self, payload: Payload) -> Payload:
        from cryptography.exceptions import InvalidTag

        name = key_id(payload)
        if name not in self._ciphers:
            raise missing_key(name)
        nonce, sealed = payload.data[:NONCE_BYTES], payload.data[NONCE_BYTES:]
        try:
            return Payload.FromString(self._ciphers[name].decrypt(nonce, sealed, None))
        except (InvalidTag, ValueError):
            raise CodecKeyError(
                f"This process's key {name!r} doesn't decrypt a payload that names it. Give that "
                "id the same key in every HELIX_CODEC_KEYS."
            ) from None


def converter_with(codec: PayloadCodec, converter: DataConverter | None = None) -> DataConverter:
    """A data converter that puts payloads through `codec`, and failures' messages too."""
    if not isinstance(codec, PayloadCodec):
        raise InvalidInputError(f"A codec is a PayloadCodec, not a {type(codec).__name__}.")
    return replace(
        converter or DataConverter.default,
        payload_codec=codec,
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )


def require_codec(client: Client) -> None:
    """Refuse a client that would write in the clear, where the environment has keys."""
    if os.environ.get("HELIX_CODEC_KEYS") and client.data_converter.payload_codec is None:
        raise InvalidInputError(
            "HELIX_CODEC_KEYS is set, but your own Temporal client has no codec. Connect it with "
            "data_converter=converter_with(AesGcmCodec.parse(keys)), from helix_temporal.codec."
        )


def is_encrypted(payload: Payload) -> bool:
    """Whether reading `payload` takes a key."""
    return payload.metadata.get("encoding") == ENCRYPTED


def key_id(payload: Payload) -> str:
    """The id of that key."""
    return payload.metadata.get(KEY_ID, b"").decode(errors="replace")


def missing_key(name: str) -> CodecKeyError:
    """The error for a key that isn't here."""
    return CodecKeyError(
        f"A payload is encrypted with the key {name!r}, which is missing here. Add it to "
        "HELIX_CODEC_KEYS on every worker."
    )


def _read_entry(entry: str) -> tuple[str, bytes]:
    parts = _ENTRY.fullmatch(entry.strip())
    try:
        return (parts[1], b64decode(parts[2], validate=True)) if parts else ("", b"")
    except ValueError:
        return "", b""
