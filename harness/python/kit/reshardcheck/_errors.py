"""Defines the exceptions by which a backend answers a job that it does not finish."""

from __future__ import annotations


class Rejected(Exception):
    """The source is damaged. `code` and `detail` are the format's names for the fault, if known."""

    def __init__(self, message: object = "", *, code: str | None = None, detail: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.detail = detail


class Unsupported(Exception):
    """The backend cannot express this job. That is counted apart, and never as a pass."""


class Unreadable(Unsupported):
    """The kit cannot hand over a record or a payload. `detail` is the format's name for the fault.

    Left uncaught it answers unsupported: the kit found the fault, so the backend has earned no rejection.
    """

    def __init__(self, message: object = "", *, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
