"""Keeps the pipes to the runner where no library can print to them or read from them."""

from __future__ import annotations

import io
import json
import os
import sys
from typing import Any

Message = dict[str, Any]


class RunnerPipes:
    """Takes over descriptors 0 and 1, leaving an empty input and standard error in their places."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        self._lines = os.fdopen(self._input, "rb", closefd=False)
        _point_at_null(0, inheritable=True)
        os.dup2(2, 1)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
        # A forked child that held the pipes would hide the worker's death from the runner.
        os.register_at_fork(after_in_child=self._disown)

    def receive(self) -> Message | None:
        """Returns the next request, or None at the end of input."""
        for line in self._lines:
            if line.strip():
                return dict(json.loads(line))
        return None

    def send(self, message: Message) -> None:
        line = json.dumps(message).encode() + b"\n"
        while line:
            line = line[os.write(self._output, line) :]

    def hand_back(self) -> None:
        """Puts the pipes back, for the program that is about to replace this one."""
        os.dup2(self._input, 0)
        os.dup2(self._output, 1)

    def _disown(self) -> None:
        _point_at_null(self._input, inheritable=False)
        _point_at_null(self._output, inheritable=False)


def _point_at_null(descriptor: int, *, inheritable: bool) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor, inheritable)
    os.close(null)
