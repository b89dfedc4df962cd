"""The approval dialog. It shows the stored text as plain text, and binds the decision to that text's digest."""

import shlex

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.screen import ModalScreen

from watchbill.console.app import dossier, terms
from watchbill.console.app.desk import Desk
from watchbill.console.app.health import runner_badge
from watchbill.console.app.screens.base import KeyedScreen
from watchbill.console.app.wording import UNAVAILABLE, counted
from watchbill.protocols.campaign import Decision
from watchbill.protocols.errors import Refusal
from watchbill.state.commands import MAX_NOTE, Decide
from watchbill.state.entries import Request
from watchbill.state.texts import read_instruction
from watchbill.widgets.choice import ChoiceBar, Choices
from watchbill.widgets.field import Field
from watchbill.widgets.ink import BAD, BOLD, DIM, WARN, span
from watchbill.widgets.masthead import Heading, Masthead
from watchbill.widgets.menus import KeyBar, Tab, TabBar, TabChoice
from watchbill.widgets.notes import Notes
from watchbill.widgets.pager import Pager
from watchbill.widgets.passages import Sheet, Source
from watchbill.widgets.prose import Paragraph

KEYS: dict[Decision, str] = {"approve": "y", "answer": "y", "reject": "n"}
SIDES = {
    "Task": "The task's instruction",
    "Changes": "Since the previous plan",
    "Details": "Details",
    "Receipts": "Earlier receipts",
}


class ApprovalScreen(KeyedScreen, ModalScreen[None], inherit_bindings=False):
    DEFAULT_CSS = """
    ApprovalScreen { background: $background; }
    ApprovalScreen #text { width: 3fr; }
    ApprovalScreen #side { width: 2fr; }
    """
    BINDINGS = [
        Binding("enter", "confirm", "confirm", tooltip="send the selected decision"),
        *(Binding(key, f"select('{word}')", word, tooltip=f"select {word}") for word, key in KEYS.items()),
        Binding("m", "note", "note", tooltip="write a note for the receipt"),
        Binding("right_square_bracket", "step(1)", "next", tooltip="the next request in the queue"),
        Binding("left_square_bracket", "step(-1)", "previous", tooltip="the previous request in the queue"),
        Binding("tab", "app.focus_next", "pane", tooltip="move between the text, the side and the note"),
        Binding("shift+tab", "app.focus_previous", "previous pane", show=False),
        Binding("plus", "zoom", "zoom", tooltip="give the focused pane the whole width"),
        *(Binding(str(index + 1), f"side({index})", title, show=False) for index, title in enumerate(SIDES)),
        Binding("question_mark", "app.help", "help"),
        Binding("escape", "leave", "later", tooltip="leave the note, or the dialog; nothing is decided"),
        Binding("q", "app.quit", "detach", show=False),
    ]

    def __init__(self, desk: Desk, request: Request) -> None:
        super().__init__()
        self.desk, self.feed, self.request = desk, desk.feed, request
        # Read once: the text cannot change under the reader's eyes.
        self.approval = self.feed.approval(request)
        self.revised, self.changes = terms.revision(self.feed, request, self.approval.text or "")
        self.instruction = self._instruction()
        self.selected: Decision | None = None
        self.side_index = 0
        self.terms, self.sends = Notes(most_rows=2, when_cut="(3: all)"), Notes(most_rows=2, when_cut="(3: all)")
        self.text, self.side, self.tabs = Pager("text"), Pager("side"), TabBar()
        self.note, self.choices, self.status = (
            Field("Note for the receipt, not the agent:", MAX_NOTE),
            ChoiceBar(),
            Notes(),
        )
        self._zoomed = self._sending = False

    def compose(self) -> ComposeResult:
        yield from (Masthead(), self.terms, self.tabs, Horizontal(self.text, self.side))
        yield from (self.sends, self.note, self.status, self.choices, KeyBar())

    def on_mount(self) -> None:
        self.desk.tell(None)
        self.focus_on(self.text)
        self.watch(self.text, "end_seen", self.present, init=False)

    def present(self) -> None:
        feed, request, approval = self.feed, self.request, self.approval
        # Closing under someone's typing would turn the rest of their note into commands.
        if request.settled and self.is_active and not (self._sending or self.focused is self.note.input):
            self.dismiss()
            self.desk.tell(f"The {approval.kind} of {request.attempt.run.key} is closed: {request.settled}.")
            return
        offered, why_not = self._offer()
        if self.selected not in offered:
            self.selected = None
        queue = feed.queue()
        place = f" {queue.index(request) + 1} of {len(queue)}" if request in queue else ""
        crumbs = [f"{approval.kind.capitalize()}{place}", str(request.attempt.run.key)]
        asides = [f"request {request.id}", f"signed as {self.desk.operator.user} (uid {self.desk.operator.uid})"]
        self.query_one(Masthead).show(Heading(crumbs, asides, runner_badge(feed), self.desk.read_only))
        self.terms.show([Paragraph(terms.rule_and_expiry(feed, request)), *self._cautions()])
        self._present_panes()
        self.sends.show([terms.sending(approval, decision) for decision in feed.approval(request).allowed])
        refusal = [Paragraph(f"Nothing can be decided. {why_not}", BAD + BOLD)] if why_not else []
        self.status.show([Paragraph("Waiting for the receipt.", DIM)] if self._sending else refusal or self.desk.notice)
        self.note.display = bool(offered) or self.focused is self.note.input
        self.choices.display = bool(offered)
        unread = "You have not scrolled to the end." if self.selected and not self.text.end_seen else ""
        self.choices.show(Choices([(KEYS[each], each) for each in offered], self.selected, unread))
        self.present_keys()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "select":
            return parameters[0] in self._offer()[0]
        if action == "step":
            return not self._sending and self._neighbour(1 if parameters == (1,) else -1) is not None
        enabled = {"confirm": self.selected is not None, "note": self.note.display, "leave": not self._sending}
        return enabled.get(action, True)

    def action_select(self, decision: Decision) -> None:
        self.selected = decision
        self.present()

    def action_confirm(self) -> None:
        if decision := self.selected:
            self._sending = True
            self.present()
            self.run_worker(self._send(self._decide(decision)))

    def action_note(self) -> None:
        self.focus_on(self.note.input)

    def action_side(self, index: int) -> None:
        self.side_index = index
        self.side.display = True
        self.focus_on(self.side if self._zoomed else self.focused)

    def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        self.present()

    def action_step(self, step: int) -> None:
        if request := self._neighbour(step):
            self.app.switch_screen(ApprovalScreen(self.desk, request))

    def action_leave(self) -> None:
        if self.focused is self.note.input:
            self.on_input_submitted()
        else:
            self.dismiss()

    def on_input_submitted(self) -> None:
        self.text.display = True
        self.focus_on(self.text)

    async def _send(self, command: Decide) -> None:
        receipt = await self.desk.send(command)
        if receipt and self.is_active:
            self.dismiss()
        else:
            self._sending = False
            self.present()

    def _decide(self, decision: Decision) -> Decide:
        note = self.note.input.value.strip() or None
        return Decide(request=self.request.id, decision=decision, digest=self.approval.digest, note=note)

    def _offer(self) -> tuple[list[Decision], str | None]:
        """The decisions that may be selected now, or why there is none."""
        approval = self.feed.approval(self.request)
        if self._sending:
            return [], None
        if self.approval.text is None or not approval.allowed:
            why = approval.why_not or "its text could not be read"
            return [], f"{why[0].upper()}{why[1:]}." if self.request.is_open else f"It is closed: {why}."
        why_not = self.desk.why_not(self._decide(approval.allowed[0]))
        return [] if why_not else approval.allowed, why_not

    def _neighbour(self, step: int) -> Request | None:
        queue = self.feed.queue()
        index = queue.index(self.request) + step if self.request in queue else -1
        return queue[index] if 0 <= index < len(queue) else None

    def _cautions(self) -> list[Paragraph]:
        found, written = [self.revised] if self.revised else [], self.approval.written
        if written:
            found.append(f"{counted(len(written), 'file')} written before approval: {', '.join(written)}")
        elif written is None and self.approval.kind == "plan":
            found.append(f"Whether files were written before approval is {UNAVAILABLE}.")
        return [Paragraph(text, WARN, (span("! ", WARN),)) for text in found]

    def _present_panes(self) -> None:
        text = self.approval.text
        self.side.display = not self._zoomed or self.focused is self.side
        self.text.display = not self._zoomed or not self.side.display
        self.side.gutter_line = self.text.display
        heading = f"{self.approval.kind.capitalize()}, digest {self.approval.digest[:6]}"
        self.text.show(heading, Sheet([] if text is None else [Paragraph(text)], UNAVAILABLE))
        tabs = [Tab(title, WARN if title == "Changes" and self.revised else None) for title in SIDES]
        self.tabs.show(TabChoice(tabs, self.side_index, right=True))
        title, heading = list(SIDES.items())[self.side_index]
        self.side.show(heading, self._side(title))

    def _side(self, title: str) -> Source:
        if title == "Receipts":
            return dossier.receipts(self.feed, self.request.attempt)
        paragraphs = self._details() if title == "Details" else self.changes if title == "Changes" else self.instruction
        return Sheet(paragraphs, UNAVAILABLE)

    def _details(self) -> list[Paragraph]:
        approval, operator = self.approval, self.desk.operator
        digest = ("--digest", approval.digest[:12])
        commands = [("watchbill", each, str(self.feed.folder.root), approval.id, *digest) for each in approval.allowed]
        sections = {
            "Written before approval": "\n".join(approval.written or ()),
            **{f"{each.capitalize()} sends": terms.sending(approval, each).text for each in approval.allowed},
            "The receipt will name": f"{operator.user} (uid {operator.uid}), protocol {self.request.attempt.version.digest[:6]}",
            "On the command line": "\n".join(map(shlex.join, commands)),
        }
        return [
            each
            for title, text in sections.items()
            if text
            for each in (Paragraph(title, BOLD), Paragraph(f"{text}\n"))
        ]

    def _instruction(self) -> list[Paragraph]:
        try:
            return [Paragraph(read_instruction(self.feed.folder.input(self.request.attempt.task.digest)).strip())]
        except (Refusal, OSError):
            return []
