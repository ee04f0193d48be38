"""What a model gets for an attachment: the file, its text, or a note on why it is left out.

A file that a provider refuses would fail every later request of its session too, so the bounds
here are the strictest among the providers.
"""

import codecs
import logging
import struct
from functools import lru_cache

from pydantic_ai import messages as ai

from helix_temporal.config.text_files import UTF16_MARKS
from helix_temporal.core import media_types
from helix_temporal.core.input_limits import MIB
from helix_temporal.core.messages import AttachmentPart

logger = logging.getLogger("helix.models")

MAX_IMAGE_BYTES = 5 * MIB * 3 // 4
"""5 MiB as base64."""
MAX_IMAGE_SIDE = 8000
MAX_TEXT_BYTES = MIB // 2
MAX_PDF_BYTES = 20 * MIB
"""As base64, this leaves room for the text in a request of 32 MB."""


def content_of(part: AttachmentPart) -> list[str | ai.BinaryContent]:
    """The attachment under its label, since not every format has a place for a name."""
    assert part.data
    if problem := _problem(part):
        return [_note(part.label, problem)]
    if kind := media_types.sniff(
        part.data
    ):  # Anthropic refuses an image whose stated type is wrong.
        return [part.label, ai.BinaryContent(part.data, media_type=kind)]
    text = f"{part.label}\n<file>\n{_text(part)}\n</file>"
    if part.size <= MAX_TEXT_BYTES:
        return [text]
    why = f"a text file is read up to {MAX_TEXT_BYTES:,} bytes"
    return [text, _note(f"The end of {part.label}", why)]


def _problem(part: AttachmentPart) -> str | None:
    assert part.data
    match media_types.sniff(part.data):
        case None if _text(part) is None:
            return "it is not text, a PDF, or a PNG, JPEG, GIF or WebP image"
        case None:
            return None
        case media_types.PDF:
            too_large = part.size > MAX_PDF_BYTES
            return f"a PDF can have at most {MAX_PDF_BYTES:,} bytes" if too_large else None
        case _ if part.size > MAX_IMAGE_BYTES:
            return f"an image can have at most {MAX_IMAGE_BYTES:,} bytes"
        case "image/png" if max(_png_sides(part.data)) > MAX_IMAGE_SIDE:
            return f"an image can be at most {MAX_IMAGE_SIDE:,} pixels wide and high"
    return None


def _png_sides(data: bytes) -> tuple[int, ...]:
    """A screenshot of a long page is the one image that is often too tall, yet small in bytes."""
    return struct.unpack(">II", data[16:24]) if data[12:16] == b"IHDR" and data[24:25] else (0, 0)


def _text(part: AttachmentPart) -> str | None:
    """The beginning of a file that is text, whatever its type says."""
    assert part.data
    is_wide = part.data.startswith(UTF16_MARKS)
    errors = "replace" if part.media_type.startswith("text/") else "strict"
    decoder = codecs.getincrementaldecoder("utf-16" if is_wide else "utf-8-sig")(errors)
    try:
        text = decoder.decode(part.data[:MAX_TEXT_BYTES], final=part.size <= MAX_TEXT_BYTES)
    except UnicodeError:
        return None
    return None if "\0" in text else text


@lru_cache(maxsize=1024)  # So that the warning isn't repeated at every step.
def _note(what: str, why: str) -> str:
    logger.warning("%s is not shown to the model: %s.", what, why)
    return f"{what} is left out here: {why}. If you need it, tell the user so."
