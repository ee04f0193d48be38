"""A provider that streams at a set pace, and counts its open streams.

The model `40-in-2` sends 40 tokens over 2 s. Each is a chunk of its own, and says when it was sent.
`40-in-2-with-100` first waits until 100 requests have come, so that their replies begin together.
It speaks HTTP by itself, since a web framework would take a large share of the benchmark's cores.
"""

import asyncio
import json
import re
import sys
import time
from contextlib import suppress
from functools import cache

from tests.support.wire import Reply, chat

MODEL = re.compile(r"(\d+)-in-([\d.]+)(?:-with-(\d+))?")
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


class Provider:
    def __init__(self):
        self._open = 0
        self._all_have_come = asyncio.Event()
        self.counts = {"requests": 0, "most_at_once": 0}

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
                model = json.loads(await reader.readexactly(length))["model"]
                tokens, seconds, crowd = MODEL.fullmatch(model).groups(default="1")
                await self._wait_for(int(crowd))
                await self._stream(writer, int(tokens), float(seconds))
        writer.close()

    async def _wait_for(self, crowd):
        place = self.counts["requests"] = self.counts["requests"] + 1
        if place >= crowd:
            self._all_have_come.set()
        await self._all_have_come.wait()
        await asyncio.sleep(place % crowd / crowd)  # Over a second, or all would send in step.

    async def _stream(self, writer, tokens, seconds):
        self._open += 1
        self.counts["most_at_once"] = max(self.counts["most_at_once"], self._open)
        try:
            writer.write(HEAD)
            due = time.monotonic()
            for frame in _frames(tokens):
                if b'"token"' in frame:
                    due += seconds / tokens
                    await asyncio.sleep(due - time.monotonic())
                    frame = frame.replace(b'"token"', b'"%.6f "' % time.monotonic())
                writer.write(b"%x\r\n%b\r\n" % (len(frame), frame))
                await writer.drain()
        finally:
            self._open -= 1


@cache
def _frames(tokens):
    """The last is empty, which ends the body."""
    events = chat.events(Reply(*["token"] * tokens), "paced")
    texts = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return [*(f"data: {text}\n\n".encode() for text in texts), b""]


async def main():
    """Prints the URL, and then the counts for each line of input."""
    provider = Provider()
    async with await asyncio.start_server(provider.serve, "127.0.0.1", 0, backlog=1000) as server:
        print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(provider.counts), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
