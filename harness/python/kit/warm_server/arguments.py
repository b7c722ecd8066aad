"""Notices when code reads the command's arguments, which differ from job to job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class WatchedArguments(list[str]):
    """Stands in for `sys.argv`. Its first item and its length never vary, and are not watched."""

    on_read: Callable[[], None] | None = None

    def notify(self) -> None:
        if self.on_read is not None:
            self.on_read()

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self.notify()
        return super().__getitem__(index)

    def __radd__(self, other: list[str]) -> list[str]:
        return [*other, *self]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """multiprocessing pickles the arguments for a process that cannot import this class."""
        return list, (list(self),)


def _watch(name: str) -> None:
    def method(self: WatchedArguments, *arguments: Any) -> Any:
        self.notify()
        return getattr(list, name)(self, *arguments)

    setattr(WatchedArguments, name, method)


_READS = "__iter__ __reversed__ __contains__ __add__ __eq__ __ne__ __repr__ copy count index"
# A change that is made in the server would be lost when a job's arguments are filled in.
_CHANGES = "__delitem__ __iadd__ append extend insert pop remove"
for _name in f"{_READS} {_CHANGES}".split():
    _watch(_name)
