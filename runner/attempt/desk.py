"""Where an agent's requests wait. The desk never decides: it only hands over what a receipt has granted."""

import asyncio
import errno
from collections.abc import Awaitable, Callable
from pathlib import Path

from watchbill.protocols import events
from watchbill.protocols.constraints import PATHS_KEPT
from watchbill.protocols.lifecycle import Trigger
from watchbill.protocols.models import digest_of
from watchbill.runner.attempt.clock import Clock
from watchbill.runner.attempt.orders import Delivery
from watchbill.runner.attempt.recorder import Recorder
from watchbill.state import files
from watchbill.state.evidence import RequestBody

EarlyWrites = Callable[[], Awaitable[list[str] | None]]


class Desk:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder, self._clock = recorder, clock
        self._pending: dict[int, asyncio.Future[Delivery]] = {}
        self._raised = 0
        self._closed = False
        self.plan_files: list[str] = []
        self.find_early_writes: EarlyWrites | None = None
        self.before_first_approval: Callable[[], Awaitable[None]] | None = None

    async def ask(self, body: RequestBody) -> Delivery:
        """Wait for a decision. Where the protocol gives none, the runner ends the attempt instead."""
        self._clock.wait(+1)
        try:
            if body.kind == "plan":
                body = await self._with_early_writes(body)
            return await self._wait_for_decision(body)
        finally:
            self._clock.wait(-1)

    def deliver(self, delivery: Delivery) -> None:
        waiter = self._pending.get(delivery.number)
        if waiter and not waiter.done() and not self._closed:
            waiter.set_result(delivery)

    def applied(self, delivery: Delivery) -> None:
        self._recorder.record(events.RequestMoved(number=delivery.number, to="applied"))

    def close(self) -> None:
        self._closed = True
        for waiter in self._pending.values():
            waiter.cancel()

    async def _with_early_writes(self, body: RequestBody) -> RequestBody:
        self.plan_files += [body.plan_file] if body.plan_file else []
        written = await self.find_early_writes() if self.find_early_writes else None
        return body.model_copy(update={"written": None if written is None else written[:PATHS_KEPT]})

    async def _wait_for_decision(self, body: RequestBody) -> Delivery:
        if self._closed:
            raise asyncio.CancelledError
        number = self._raised = self._raised + 1
        recorder, digest = self._recorder, digest_of(body.text.encode())
        await _store(recorder.folder.request(number), files.json_bytes(body))
        self._pending[number] = asyncio.get_running_loop().create_future()
        recorder.move(Trigger.REQUEST_RAISED)
        recorder.record(events.RequestRaised(number=number, kind=body.kind, digest=digest, offered=list(body.sends)))
        try:
            delivery = await self._pending[number]
            if body.kind == "plan" and delivery.decision == "approve" and (check := self.before_first_approval):
                self.before_first_approval = None
                await check()
            recorder.record(events.RequestMoved(number=number, to="delivered"))
            return delivery
        except asyncio.CancelledError:
            recorder.record(events.RequestMoved(number=number, to="withdrawn"))
            raise
        finally:
            del self._pending[number]
            if not self._pending and not self._closed:
                recorder.move(Trigger.REQUESTS_SETTLED)


async def _store(path: Path, data: bytes) -> None:
    """Nobody can decide what is not on disk. The agent is waiting anyway, so a full disk is waited out."""
    while True:
        try:
            return files.write_once(path, data)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        await asyncio.sleep(1)
