"""Reads one answer's usage as its bytes go by. Nothing that a provider sends makes it raise."""

import json

from watchbill.protocols.metering import Tokens
from watchbill.runner.gateway.dialect import Dialect, Reading, at
from watchbill.runner.gateway.sse import Splitter, data_of

MAX_EVENT_BYTES = 32 * 1024**2
"""For one event of a stream, or the whole of an answer that is not streamed."""

WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Meter:
    def __init__(self, dialect: Dialect, hide_usage: bool = False) -> None:
        """`hide_usage` keeps back the chunk that the agent did not ask for: it has no choice, which breaks some."""
        self.reading = Reading()
        self._dialect, self._hide_usage = dialect, hide_usage
        self._splitter = Splitter()
        self._streamed: bool | None = None
        self._understood = False

    @property
    def tokens(self) -> Tokens | None:
        """No call is free of tokens: all zeros is what some servers say when they do not know."""
        seen = self.reading.seen
        return seen if self.reading.final and seen and seen.total else None

    @property
    def overflowed(self) -> bool:
        return len(self._splitter.pending) > MAX_EVENT_BYTES

    def feed(self, chunk: bytes) -> bytes:
        """Returns what to pass on to the agent."""
        # Compatible servers label their answers loosely, so the first byte tells a stream from a document.
        if self._streamed is None and (start := chunk.lstrip()):
            self._streamed = not start.startswith((b"{", b"["))
        if not self._streamed:
            self._splitter.pending += chunk if self._streamed is False else b""
            return chunk
        shown = [event for event in self._splitter.feed(chunk) if self._take(data_of(event))]
        return b"".join(shown) if self._hide_usage else chunk

    def finish(self) -> bytes:
        """The provider has ended its answer in good order. Returns what is left to pass on."""
        rest, reading = bytes(self._splitter.pending), self.reading
        shown = self._take(data_of(rest) if self._streamed else rest, may_be_partial=bool(self._streamed))
        if not reading.complete and self._streamed and self._understood:
            reading.fail("cut", "the stream ended before the answer did")
        elif not reading.complete:
            reading.fail("malformed", "the answer is not in this API's format")
        return rest if shown and self._streamed and self._hide_usage else b""

    def _take(self, data: bytes, may_be_partial: bool = False) -> bool:
        """Returns whether the agent should see this event."""
        reading = self.reading
        if not data or reading.closed:
            return True
        self._understood = True
        if data == b"[DONE]":
            reading.complete = reading.closed = True
            return True
        try:
            parsed = json.loads(data.decode(errors="replace"))
            # Gemini streams a JSON array unless it is asked for events.
            for event in parsed if isinstance(parsed, list) else [parsed]:
                self._dialect.read(reading, event)
        except WRONG_SHAPE:
            if not may_be_partial:
                reading.final = False  # This may have been the last count.
                reading.fail("malformed", "an event is not in this API's format")
            return True
        return not (at(parsed, "usage") and not at(parsed, "choices") and not at(parsed, "error"))
