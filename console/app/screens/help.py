"""Help, made from the bindings of the screen that asked for it, so it cannot drift from the keys."""

from textual.app import ComposeResult
from textual.binding import Binding

from watchbill.console.app import standing
from watchbill.console.app.orders import orders
from watchbill.console.app.screens.base import KeyedScreen
from watchbill.console.app.screens.dialog import Box, Dialog
from watchbill.protocols.schedule import RunKey
from watchbill.state.commands import Settings
from watchbill.widgets.ink import BOLD, FOCUS, span
from watchbill.widgets.menus import KeyBar
from watchbill.widgets.pager import Pager
from watchbill.widgets.passages import Sheet
from watchbill.widgets.prose import Paragraph

STATES = {
    standing.WAITING: "a request is open",
    standing.QUIET: "the agent has sent nothing for 2 minutes, or for half of its idle limit",
    standing.STALE: "the attempt has stopped writing its status",
    standing.RETRYING: "an infrastructure failure earned it another attempt",
    standing.INFRASTRUCTURE: "its retries are spent; r gives it one more",
    standing.EXCLUDED: "its task failed the gate",
    standing.SEALED: "it has ended, and the campaign is blinded",
}
LOOKING = ("status DIR", "approvals DIR", "receipts DIR", "results DIR", "approve|reject|answer DIR REQUEST")


class HelpScreen(Dialog):
    DEFAULT_CSS = "HelpScreen > Box { height: 1fr; }"
    BINDINGS = [
        Binding("question_mark", "dismiss", "back", show=False),
        Binding("q", "app.quit", "detach"),
    ]

    def __init__(self, asking: KeyedScreen) -> None:
        super().__init__()
        groups = sorted(asking.keys_by_action(), key=lambda bindings: not bindings[0].show)
        keys = [
            (" ".join(map(asking.app.get_key_display, each)), each[0].tooltip or each[0].description) for each in groups
        ]
        commands = [order.cli("DIR") for order in orders(Settings(), RunKey("TASK", "ARM", 1))]
        self._text = [
            Paragraph("Keys", BOLD),
            *(Paragraph(meaning, lead=(span(f"  {key:<18}", FOCUS),)) for key, meaning in keys),
            Paragraph("\nStates", BOLD),
            *(
                Paragraph(meaning, lead=(span(f"  {badge.label.text:<18}", badge.tone),))
                for badge, meaning in STATES.items()
            ),
            Paragraph("\nOn the command line", BOLD),
            *(Paragraph(f"  {line}") for line in (*(f"watchbill {each}" for each in LOOKING), *commands)),
        ]

    def compose(self) -> ComposeResult:
        yield Box(Pager())
        yield KeyBar()

    def on_mount(self) -> None:
        self.focus_on(self.query_one(Pager))

    def present(self) -> None:
        self.query_one(Pager).show("Help", Sheet(self._text))
        self.present_keys()
