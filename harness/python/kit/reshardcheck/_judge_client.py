"""Talks to the `reshardcheck` command, which stages and judges jobs while this process runs them."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ._binary import CommandError, find_binary, unusable
from ._job import Job, requested_job
from ._pipes import Message
from ._version import __version__

_PROTOCOL = 2
_running: set[JudgeClient] = set()


@dataclass(frozen=True)
class ListedCase:
    id: str
    labels: list[str]
    """The case's suite and its features."""
    known_failure: str | None
    """The case's verdict in the baseline, if that is a failure."""


@dataclass(frozen=True)
class Listing:
    cases: list[ListedCase]
    warnings: list[str]


@dataclass(frozen=True)
class CaseResult:
    status: str
    """The name of an `ItemStatus` of the command, such as `passed`, `unsupported` or `raised`."""
    text: str


class JudgeClient:
    """Asks the command for verdicts. It restarts the command if a job was abandoned."""

    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments
        # Paths in the arguments must mean the same after a test has changed the working folder.
        self._folder = os.getcwd()
        self._connection: _Connection | None = None

    def start(self) -> Listing:
        self._connection = _Connection(self._folder)
        _running.add(self)
        with self._abandoned_on_error():
            self._connection.send({"start": self._arguments})
            listing = self._connection.receive()["cases"]
        return Listing([ListedCase(**fields) for fields in listing["items"]], listing["warnings"])

    def judge(self, case_id: str, serve: Callable[[str, Job], Message]) -> CaseResult:
        """Gets a case's verdict. `serve` is called with the id and job of the case, and of its control."""
        __tracebackhide__ = True
        if self._connection is None:
            self.start()
        assert self._connection is not None
        with self._abandoned_on_error():
            self._connection.send({"judge": case_id})
            while request := (message := self._connection.receive()).get("job"):
                reply = serve(request["case"], requested_job(request))
                self._connection.send({"reply": {"id": request["id"], **reply}})
        return CaseResult(**message["result"])

    def stop(self) -> None:
        """Ends the command, which then removes its folders and writes an updated baseline."""
        connection, self._connection = self._connection, None
        _running.discard(self)
        if connection is not None:
            connection.close()

    @contextmanager
    def _abandoned_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(CommandError):
                self.stop()
            raise


@atexit.register
def stop_clients() -> None:
    for client in list(_running):
        client.stop()


class _Connection:
    """One process of the command, and lines of JSON to it and from it."""

    def __init__(self, folder: str) -> None:
        binary = find_binary()
        self._process: Any
        self._owner = os.getpid()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        try:
            # In a session of its own, so that Ctrl-C at a debugger's prompt does not end it.
            self._process = subprocess.Popen([binary, "host"], cwd=folder, start_new_session=True, **pipes)
        except OSError as error:
            self._errors.close()
            raise unusable(f"{binary} does not run: {error.strerror}") from None
        if problem := _mismatch(self._process.stdout.readline()):
            self._process.kill()
            self._process.communicate()
            self._errors.close()
            raise unusable(f"{binary} {problem}")

    def send(self, message: object) -> None:
        # If the command has ended, the next `receive` says why.
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> Message:
        line = self._process.stdout.readline()
        if not line:
            raise self._failure()
        return dict(json.loads(line))

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        # The end of its input would not do: a process that the backend forked may hold the pipe.
        self.send("quit")
        with self._errors:
            self._process.communicate()
            if self._process.returncode != 0:
                raise self._failure()

    def _failure(self) -> CommandError:
        status = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip()
        return CommandError(f"reshardcheck: {said or f'it ended with status {status}'}")


def _mismatch(first_line: bytes) -> str | None:
    try:
        hello = json.loads(first_line)["hello"]
        if hello["version"] != __version__:
            return f"is version {hello['version']}"
        return None if hello["protocol"] == _PROTOCOL else "is another build of it"
    except (ValueError, TypeError, KeyError):
        return "is an older build, or another program"
