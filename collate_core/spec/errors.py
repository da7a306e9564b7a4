"""The errors that users see. Each says what is wrong and, in its hint, the way out."""

from typing import Self


class CollateError(Exception):
    """A job that cannot go on (exit code 1)."""

    trace = ""  # the traceback of the user's own code, if that is what failed

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def showing(self, trace: str) -> Self:
        self.trace = trace
        return self

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class UsageError(CollateError, ValueError):
    """An option that is wrong, missing, or at odds with another (exit code 2)."""


class DataError(CollateError, ValueError):
    """One input holds bad data. It is the only kind that `--on-error skip` passes over."""

    def __init__(self, message: str, hint: str = "", step: int | None = None) -> None:
        super().__init__(message, hint)
        self.step = step


SKIP_HINT = "replace the file, or leave it out with --on-error skip"
