"""The one error that a person is meant to read."""


class Refusal(Exception):
    """Bad input or a command that is not permitted. Nothing was changed."""

    def __init__(self, cause: str, mend: str = "") -> None:
        super().__init__(cause, mend)
        self.cause = cause
        self.mend = mend

    def __str__(self) -> str:
        return f"{self.cause}\n{self.mend}" if self.mend else self.cause
