"""How the runner reaches attempt processes on this host: start, alive, read, send, kill."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from watchbill.protocols.frozen import Protocol
from watchbill.runner.agents.drivers import DRIVER_MODULES
from watchbill.runner.attempt.orders import Order
from watchbill.state import files, locks, sockets
from watchbill.state.entries import Attempt
from watchbill.state.evidence import AttemptStatus, Manifest, read_model
from watchbill.state.layout import AttemptDir, CampaignDir


class LocalHost:
    def __init__(self, folder: CampaignDir, owner: str, sources: Path, wake: Callable[[], None]) -> None:
        self._folder, self._wake = folder, wake
        self._launch = {"campaign": str(folder.root), "owner": owner, "sources": str(sources)}
        self._nursery: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._links: dict[str, _Link] = {}

    def start(self, attempt: Attempt, manifest: Manifest) -> None:
        """The lock is taken here and handed over, so an attempt is alive from this call on, with no gap."""
        folder = self._folder_of(attempt)
        if not folder.manifest.exists():
            files.write_once(folder.manifest, files.json_bytes(manifest))
        self._disconnect(attempt)
        lock = locks.take(self._folder.lock(attempt.id))
        if lock is None:
            return
        try:
            with sockets.listen(self._folder.socket(attempt.id)) as listener:
                message = json.dumps({**self._launch, "folder": str(folder.root)}).encode()
                socket.send_fds(self._channel(attempt.version.protocol), [message], [lock, listener.fileno()])
        finally:
            os.close(lock)

    def alive(self, attempt: Attempt) -> bool:
        return locks.is_held(self._folder.lock(attempt.id))

    def read_events(self, attempt: Attempt, offset: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError):
            yield from files.whole_lines(self._folder_of(attempt).events, offset)

    def send(self, attempt: Attempt, orders: list[Order]) -> None:
        """Keep a connection to the attempt, and give it those orders that this connection has not carried."""
        link = self._links.get(attempt.id)
        if link is None or link.is_lost:
            self._disconnect(attempt)
            try:
                connection = sockets.connect(self._folder.socket(attempt.id), timeout=0)
            except OSError:
                return
            link = self._links[attempt.id] = _Link(connection, self._wake)
        link.send(orders)

    def kill(self, attempt: Attempt) -> None:
        status = read_model(AttemptStatus, self._folder_of(attempt).status)
        if status and status.pid and self.alive(attempt):
            with suppress(ProcessLookupError):
                os.kill(status.pid, signal.SIGKILL)

    def forget(self, attempt: Attempt) -> None:
        self._disconnect(attempt)
        self._folder.socket(attempt.id).unlink(missing_ok=True)
        self._folder.lock(attempt.id).unlink(missing_ok=True)

    def close(self) -> None:
        if self._nursery:
            process, channel = self._nursery
            channel.close()
            process.kill()
            process.wait()
            self._nursery = None

    def _disconnect(self, attempt: Attempt) -> None:
        if link := self._links.pop(attempt.id, None):
            link.close()

    def _folder_of(self, attempt: Attempt) -> AttemptDir:
        return self._folder.attempt(attempt.id, attempt.run.is_gate)

    def _channel(self, protocol: Protocol) -> socket.socket:
        if self._nursery is None or self._nursery[0].poll() is not None:
            self.close()
            modules = ["watchbill.runner.sandboxes.docker"] * (protocol.sandbox.kind == "docker")
            modules += ["watchbill.runner.gateway.server"] * bool(protocol.models)
            drivers = {arm.driver(protocol.profiles.get(arm.agent)) for arm in protocol.arms.values()}
            modules += [module for driver, module in DRIVER_MODULES.items() if driver in drivers]
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs:
                argv = [sys.executable, "-P", "-m", "watchbill.runner.attempt.nursery", str(theirs.fileno()), *modules]
                self._nursery = subprocess.Popen(argv, pass_fds=[theirs.fileno()], start_new_session=True), ours
        return self._nursery[1]


class _Link:
    def __init__(self, connection: socket.socket, wake: Callable[[], None]) -> None:
        self._connection, self._wake = connection, wake
        self._sent: set[Order] = set()
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._speak())]

    @property
    def is_lost(self) -> bool:
        return any(task.done() for task in self._tasks)

    def send(self, orders: list[Order]) -> None:
        for order in orders:
            if order not in self._sent:
                self._sent.add(order)
                self._outbox.put_nowait(order.model_dump_json().encode() + b"\n")

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        # The loop has to let go of the descriptor before its number can be used again.
        asyncio.gather(*self._tasks, return_exceptions=True).add_done_callback(lambda _: self._connection.close())

    async def _listen(self) -> None:
        with suppress(OSError):
            while await asyncio.get_running_loop().sock_recv(self._connection, 4096):
                self._wake()
        # The process is ending; its lock goes a moment after its socket.
        for delay in (0.005, 0.03, 0.15):
            asyncio.get_running_loop().call_later(delay, self._wake)

    async def _speak(self) -> None:
        with suppress(OSError):
            while True:
                await asyncio.get_running_loop().sock_sendall(self._connection, await self._outbox.get())
