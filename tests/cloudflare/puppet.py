"""A worker that a test answers for, one call at a time, to see what a driver does next."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from helix_temporal.engine.cloudflare.commands import Announcement, Answer, Call


@dataclass
class Request:
    call: Call
    headers: dict
    writer: asyncio.StreamWriter

    def answer(self, command, **fields):
        self.respond(200, Answer(command=command, **fields).model_dump_json())

    def respond(self, status, body="", header="Content-Type: application/json"):
        head = f"HTTP/1.1 {status} X\r\n{header}\r\nConnection: close\r\n"
        self.writer.write(f"{head}Content-Length: {len(body.encode())}\r\n\r\n{body}".encode())
        self.drop()

    def drop(self):
        self.writer.close()


class Puppet:
    def __init__(self, engine, name, queue):
        self.name, self.url = name, ""
        self.answers_as = name
        self.requests = asyncio.Queue()
        self.writers = []
        self._engine, self._queue = engine, queue

    async def announce(self, seconds=600):
        said = Announcement(queue=self._queue, worker=self.name, url=self.url, seconds=seconds)
        return await self._engine.announce(said)

    async def called(self, timeout=60):
        async with asyncio.timeout(timeout):
            return await self.requests.get()

    async def accept(self, reader, writer):
        self.writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            if first.startswith("GET"):
                Request(None, {}, writer).respond(200, self.answers_as)
                return
            headers = {name.lower(): value for name, value in (x.split(": ", 1) for x in lines)}
            body = await reader.readexactly(int(headers["content-length"]))
            self.requests.put_nowait(Request(Call.model_validate_json(body), headers, writer))


@asynccontextmanager
async def puppet(engine, name="w1", queue="q"):
    """A worker that listens and has announced itself."""
    worker = Puppet(engine, name, queue)
    async with await asyncio.start_server(worker.accept, "127.0.0.1") as server:
        worker.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        await worker.announce()
        try:
            yield worker
        finally:
            for writer in worker.writers:
                writer.close()
            await worker.announce(seconds=0)  # Another test may get its port.
