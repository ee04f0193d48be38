"""A loopback TCP proxy whose connections can be cut or refused."""

import asyncio
import socket
from contextlib import asynccontextmanager

HOST = "127.0.0.1"


class Proxy:
    """Forwards `port` to `target_port`, within `async with`."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._transports = set()
        self._cuts = self._deafenings = 0

    async def __aenter__(self):
        # This socket never listens. It keeps the port ours while connections are refused.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((HOST, 0))
        self.port = self._reservation.getsockname()[1]
        await self._listen()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self._abort()
        self._reservation.close()

    async def _listen(self):
        self._server = await asyncio.start_server(self._serve, HOST, self.port, backlog=1024)

    async def refuse(self, seconds):
        """Reset every connection, and don't listen for `seconds`."""
        self._server.close()
        self._abort()
        await asyncio.sleep(seconds)
        await self._listen()

    async def cut(self, seconds):
        """Reset every connection, and each new one for `seconds`."""
        self._cuts += 1
        try:
            self._abort()
            await asyncio.sleep(seconds)
        finally:
            self._cuts -= 1

    @asynccontextmanager
    async def losing_replies(self):
        """Requests arrive and their replies don't. Every connection is reset at the end."""
        self._deafenings += 1
        try:
            yield
        finally:
            self._abort()
            self._deafenings -= 1

    def _abort(self):
        for transport in list(self._transports):
            transport.abort()

    async def _serve(self, from_client, to_client):
        ends = [to_client.transport]
        self._transports.update(ends)
        try:
            if not self._cuts:
                from_server, to_server = await asyncio.open_connection(HOST, self._target_port)
                ends.append(to_server.transport)
                self._transports.update(ends)
                await asyncio.gather(
                    self._pump(from_client, to_server, is_reply=False),
                    self._pump(from_server, to_client, is_reply=True),
                )
        except OSError:
            pass  # The server is down, which the client learns from the reset.
        finally:
            self._transports.difference_update(ends)
            for end in ends:
                end.abort()

    async def _pump(self, reader, writer, *, is_reply):
        try:
            while (data := await reader.read(2**16)) and not writer.is_closing():
                if not (is_reply and self._deafenings):
                    writer.write(data)
        except OSError:
            pass
        finally:
            writer.close()
