"""What a runner tells an attempt process. Each order is safe to repeat, so a new runner just sends all again."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from watchbill.protocols.campaign import Decision
from watchbill.protocols.models import Stored
from watchbill.protocols.outcomes import Ending
from watchbill.state.texts import MAX_TEXT_BYTES


class Delivery(Stored):
    number: int
    decision: Decision
    reply: str | None


class Order(Stored):
    deliver: Delivery | None = None
    end: Ending | None = None


class RunnerLink:
    """The attempt's end of its socket. Facts go back through the events file; the socket only nudges."""

    def __init__(self) -> None:
        self._runners: set[asyncio.StreamWriter] = set()

    async def serve(
        self, listener: socket.socket, obey: Callable[[Order], None], connected: Callable[[bool], None]
    ) -> asyncio.Server:
        async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._runners.add(writer)
            connected(True)
            self.nudge()
            try:
                with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
                    while True:
                        obey(Order.model_validate_json(await reader.readuntil()))
            finally:
                self._runners.discard(writer)
                connected(bool(self._runners))
                writer.close()

        # JSON can spell one character of a reply with six.
        return await asyncio.start_server(converse, sock=listener, limit=7 * MAX_TEXT_BYTES)

    def nudge(self) -> None:
        for writer in self._runners:
            if not writer.is_closing() and not writer.transport.get_write_buffer_size():
                writer.write(b"\n")
