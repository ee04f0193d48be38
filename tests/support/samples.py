"""Small, real files to attach."""

import struct
import zlib

from helix_temporal import Attachment


def png(width=2, height=2):
    """A grey image."""

    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\x80" * width) * height))
    return b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND", b"")


PHOTO = Attachment(png(), "image/png", "photo.png")
CHART = Attachment(png(30, 20), "image/png", "chart.png")
REPORT = Attachment(b"%PDF-1.4\n%\xe2\xe3\n%%EOF\n", "application/pdf", "report.pdf")
NOTES = Attachment("Café at nine".encode(), "text/markdown", "notes.md")
