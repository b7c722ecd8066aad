"""Follows the child process of one job, and collects the end of what it prints."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from typing import IO, Any

_TAIL_BYTES = 16 << 10
_SECONDS_BEFORE_KILL = 1.0


class Child:
    def __init__(self, job: int, process: int, pipes: tuple[int, int], imports: IO[bytes] | None) -> None:
        self.job = job
        self.imports = imports
        """The file in which the child records its imports, if it does."""
        self.open_pipes = set(pipes)
        self._process = process
        self._tails = dict.fromkeys(pipes, b"")
        self._kill_time: float | None = None
        for pipe in pipes:
            os.set_blocking(pipe, False)

    def read(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            data = os.read(pipe, 1 << 20)
            self._tails[pipe] = (self._tails[pipe] + data)[-_TAIL_BYTES:]
            if not data:
                self.open_pipes.discard(pipe)

    def stop(self) -> None:
        """Asks the child's process group to end. `poll` kills it if it has not done so in a second."""
        self._signal(signal.SIGTERM)
        self._kill_time = time.monotonic() + _SECONDS_BEFORE_KILL

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def poll(self) -> dict[str, Any] | None:
        """Returns the message about the child's exit, once it has exited."""
        if self._kill_time is not None and time.monotonic() > self._kill_time:
            self.kill()
        exited, status = os.waitpid(self._process, os.WNOHANG)
        if not exited:
            return None
        self.kill()
        for pipe in self._tails:
            self.read(pipe)
            os.close(pipe)
        stdout, stderr = (tail.decode(errors="replace") for tail in self._tails.values())
        return {"job": self.job, "wait_status": status, "stdout": stdout, "stderr": stderr}

    def close_in_sibling(self) -> None:
        for pipe in self._tails:
            os.close(pipe)
        if self.imports is not None:
            self.imports.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process, number)
