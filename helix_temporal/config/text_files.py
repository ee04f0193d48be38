"""Reads text as people save it: UTF-8, or UTF-16 with a BOM, and with any line ends."""

import io
from collections.abc import Iterator

import webencodings


def text_chunks(file: io.FileIO, errors: str = "strict") -> Iterator[str]:
    """Yield the text of a file or a pipe as it arrives, with LF for each line end."""
    decoder = webencodings.IncrementalDecoder("utf-8", errors)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    while data := file.read(io.DEFAULT_BUFFER_SIZE):
        yield newlines.decode(decoder.decode(data))
        # The decoder waits for three bytes, but a pipe's first line may be just "y\n".
        if decoder.encoding is None and data.endswith(b"\n"):
            yield newlines.decode(decoder.decode(b"", final=True))
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def read_text(file: io.FileIO, length: int, errors: str = "strict") -> str:
    """Read at most `length` characters, since a file can be huge and a pipe endless."""
    text = io.StringIO()
    for chunk in text_chunks(file, errors):
        text.write(chunk)
        if text.tell() >= length:
            break
    return text.getvalue()[:length]
