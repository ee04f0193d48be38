"""Reads text as people save it: UTF-8, or UTF-16 with a BOM, and with any line ends."""

import codecs
import io

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def open_text(file: io.FileIO, errors: str = "strict") -> io.TextIOWrapper:
    """The text of a file or a pipe, with no BOM and with LF for each line end."""
    data = io.BufferedReader(file)
    # A pipe may have only one byte so far. No UTF-8 starts with that of either mark.
    is_utf16 = data.peek(1)[:1] in (mark[:1] for mark in UTF16_MARKS)
    return io.TextIOWrapper(data, "utf-16" if is_utf16 else "utf-8-sig", errors)
