"""A TLS front for Temporal's development server, which has no TLS of its own."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import hpack

PREFACE_BYTES, FRAME_HEADER_BYTES, HEADERS_FRAME = 24, 9, 1


@dataclass
class Front:
    address: str = ""
    requests: list = field(default_factory=list)
    """The headers of each."""
    writers: list = field(default_factory=list)
    is_up: bool = True

    def cut(self):
        self.is_up = False
        for writer in self.writers:
            writer.transport.abort()


@asynccontextmanager
async def tls_front(upstream, authority, *, mutual=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("127.0.0.1").configure_cert(context)
    if mutual:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    front = Front()

    async def relay(reader, writer):
        if not front.is_up:
            return writer.transport.abort()
        answers, onward = await asyncio.open_connection(*upstream.rsplit(":", 1))
        front.writers += [writer, onward]
        with suppress(OSError, asyncio.IncompleteReadError):
            await asyncio.gather(_note(reader, onward, front.requests), _copy(answers, writer))
        return onward.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        front.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield front
        finally:
            front.cut()


async def _note(reader, writer, requests):
    decoder = hpack.Decoder()
    writer.write(await reader.readexactly(PREFACE_BYTES))
    while True:
        header = await reader.readexactly(FRAME_HEADER_BYTES)
        body = await reader.readexactly(int.from_bytes(header[:3]))
        if header[3] == HEADERS_FRAME:
            requests.append(dict(decoder.decode(body)))
        writer.write(header + body)


async def _copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
