"""Images and files, in a user's message or a tool's result."""

import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self, TypeAlias

from helix_temporal.config.settings import Settings
from helix_temporal.core import media_types
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import (
    MAX_NAME_LENGTH,
    AttachmentPart,
    Message,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from helix_temporal.core.serialization import replace, well_formed
from helix_temporal.core.session.blob_refs import digest_of
from helix_temporal.json_values import Binary, to_data

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True, repr=False)
class Attachment(Binary):
    """An image or a file for the model to look at."""

    data: bytes
    media_type: str
    """Such as `image/png`. It is kept in lower case, and without parameters."""
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", _checked_name(self.name))
        object.__setattr__(self, "media_type", _checked_type(self.media_type))
        object.__setattr__(self, "data", _checked_data(self.data, self.name))

    def __repr__(self) -> str:
        # The digest tells two files apart, as the idempotency key of an edit needs.
        content = f"<{len(self.data):,} bytes, sha256 {digest_of(self.data)[:32]}>"
        return f"Attachment({content}, {self.media_type!r}, {self.name!r})"

    @classmethod
    def from_path(
        cls,
        path: str | PathLike[str],
        media_type: str | None = None,
        name: str | None = None,
        *,
        limits: InputLimits | None = None,
    ) -> Self:
        """Read a file. By default its type comes from its first bytes, or else from its name.

        A file too large for a message is refused unread. `limits` default to the environment's.
        """
        limits = limits or Settings.resolve().limits
        file = Path(path)
        try:
            if file.exists() and not file.is_file():  # A pipe or a device may never end.
                raise InvalidInputError(f"Can't attach {str(file)!r}: it is not a regular file.")
            limits.check_size(f"The file {str(file)!r}", file.stat().st_size)
            data = file.read_bytes()
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise InvalidInputError(f"Can't attach {str(file)!r}: {why}.") from None
        guess, compression = mimetypes.guess_type(file.absolute())
        media_type = media_type or media_types.sniff(data) or (None if compression else guess)
        return cls(data, media_type or media_types.UNKNOWN, file.name if name is None else name)

    def as_part(self) -> AttachmentPart:
        """The attachment as a part of a message."""
        return AttachmentPart(
            name=self.name, media_type=self.media_type, size=len(self.data), data=self.data
        )


Prompt: TypeAlias = str | Attachment | Sequence[str | Attachment]
"""A user's message: text, an attachment, or a list of both."""


def message_of(prompt: Prompt) -> Message:
    """Build the user's message from a prompt. Blank texts in a list are left out."""
    parts: list[TextPart | AttachmentPart] = []
    for item in _items(prompt):
        if isinstance(item, Attachment):
            parts.append(item.as_part())
        elif not isinstance(item, str):
            raise InvalidInputError(
                f"A message is a string, an Attachment or a list of both, not a "
                f"{type(item).__name__}."
            )
        elif item and not item.isspace():
            parts.append(TextPart(text=item))
    return Message(role="user", parts=tuple(parts))


def result_of(call: ToolCallPart, value: object, limits: InputLimits) -> ToolResultPart:
    """Build the result of a call whose tool returned `value`.

    Each attachment leaves its label in the text, so the model can tell which caption is whose.
    """
    items = _items(value)
    if any(isinstance(item, Attachment) for item in items):
        if not all(isinstance(item, str | Attachment) for item in items):
            raise InvalidInputError("A list with an Attachment can hold only strings besides.")
        limits.check_size("The result", sum(len(i) + 1 for i in items if isinstance(i, str)))
        attached = sum(len(item.data) for item in items if isinstance(item, Attachment))
        limits.check_size("The result with its attachments", attached)
        parts = [item.as_part() if isinstance(item, Attachment) else str(item) for item in items]
        text = "\n".join(part if isinstance(part, str) else part.label for part in parts)
        files = tuple(part for part in parts if isinstance(part, AttachmentPart))
        result = replace(call.answer(text), attachments=files)
    else:
        result = call.answer(to_data("The result", value, limits))
    limits.check_result(result)
    return result


def _items(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        raise InvalidInputError(
            f"An attachment's name is a string of at most {MAX_NAME_LENGTH} characters."
        )
    return _CONTROL.sub(" ", well_formed(name))


def _checked_type(given: object) -> str:
    media_type = given.partition(";")[0].strip().lower() if isinstance(given, str) else ""
    if not re.fullmatch(media_types.MEDIA_TYPE, media_type):
        raise InvalidInputError(
            f"An attachment needs a media type such as image/png, not {given!r:.100}."
        )
    return media_type


def _checked_data(data: object, name: str) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInputError(
            f"An attachment's data is bytes, not a {type(data).__name__}. For a file, use "
            "Attachment.from_path. Helix fetches no URL."
        )
    if not data:
        raise InvalidInputError(f"The attachment {name!r} is empty.")
    return bytes(data)
