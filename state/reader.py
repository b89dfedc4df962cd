"""Following a campaign from its directory. A reader needs no runner, and writes nothing."""

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from watchbill.protocols.models import digest_of
from watchbill.state import journal, locks
from watchbill.state.entries import Attempt, Request
from watchbill.state.evidence import AttemptStatus, RequestBody, read_model
from watchbill.state.freezing import load_protocol
from watchbill.state.layout import AttemptDir, CampaignDir
from watchbill.state.ledger import Inconsistent, Ledger
from watchbill.state.records import Frozen, Record

State = Literal["running", "paused", "finished", "stopped", "down"]


class Reader:
    def __init__(self, folder: CampaignDir) -> None:
        """A reader that has taken in only the first record."""
        self.folder = folder
        first, self.head = next(journal.read(folder.journal, journal.Head()), (None, journal.Head()))
        if not isinstance(first, Frozen):
            raise journal.Head().damage("it does not begin by freezing a protocol")
        self.ledger = Ledger(first, partial(load_protocol, folder))
        self.runner_alive = False
        """As of the last refresh."""

    @staticmethod
    def open(root: Path) -> "Reader":
        reader = Reader(CampaignDir.existing(root))
        reader.refresh()
        return reader

    def refresh(self) -> None:
        for _ in self.advance():
            pass

    def advance(self) -> Iterator[Record]:
        """Take in what was written since, and yield each record just after the ledger has it."""
        # The lock comes first: a runner that has just ended well must not be taken for a dead one.
        self.runner_alive = locks.is_held(self.folder.lock())
        for record, head in journal.read(self.folder.journal, self.head):
            self._take(record, head)
            yield record

    @property
    def state(self) -> State:
        ledger = self.ledger
        if ledger.ended:
            return "finished" if ledger.complete else "stopped"
        if not self.runner_alive:
            return "down"
        return "paused" if (ledger.paused or ledger.hold) and not ledger.stopping else "running"

    @property
    def resume_command(self) -> str:
        return shlex.join(["watchbill", "resume", str(self.folder.root)])

    def folder_of(self, attempt: Attempt) -> AttemptDir:
        return self.folder.attempt(attempt.id, attempt.run.is_gate)

    def status_of(self, attempt: Attempt) -> AttemptStatus | None:
        return read_model(AttemptStatus, self.folder_of(attempt).status)

    def body_of(self, request: Request) -> RequestBody | None:
        """None unless the stored text is the one that the journal's digest names."""
        body = read_model(RequestBody, self.folder_of(request.attempt).request(request.opened.number))
        return body if body and digest_of(body.text.encode()) == request.opened.digest else None

    def _take(self, record: Record, head: journal.Head) -> None:
        try:
            self.ledger.apply(record)
        except Inconsistent as broken:
            raise self.head.damage(str(broken)) from None
        self.head = head
