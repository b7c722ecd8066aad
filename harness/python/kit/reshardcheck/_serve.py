"""The worker's main loop."""

from __future__ import annotations

import faulthandler
import os
import sys
import threading
from pathlib import Path

from . import _torchrun
from ._backend import Backend, CannotStart, load
from ._job import Job, requested_job
from ._pipes import RunnerPipes
from ._replies import attempt

_EXIT_SECONDS = 3


def main(arguments: list[str]) -> int:
    pipes = RunnerPipes()
    faulthandler.enable()
    try:
        if len(arguments) != 1:
            raise CannotStart("Usage: python worker.py BACKEND.py")
        if _torchrun.is_launcher():
            _torchrun.serve(pipes, Path(arguments[0]))
        else:
            _serve_alone(pipes, load(Path(arguments[0])))
    except CannotStart as error:
        print(error, file=sys.stderr)
        _torchrun.record_failure(str(error))
        _exit_soon(2)
        return 2
    except KeyboardInterrupt:
        _exit_soon(130)
        return 130
    _exit_soon(0)
    return 0


def _serve_alone(pipes: RunnerPipes, backend: Backend) -> None:
    pipes.send(backend.hello)
    while (request := pipes.receive()) is not None:
        job = requested_job(request)
        reply = attempt(backend.reshard, job)
        if reply["status"] == "done":
            reply = attempt(Job._save, job)
        pipes.send({"id": request["id"], **reply})


def _exit_soon(status: int) -> None:
    """A thread that a library left running would keep the interpreter alive."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
