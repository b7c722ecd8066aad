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
from ._replies import attempt
from ._wire import Wire

_EXIT_SECONDS = 3


def main(arguments: list[str]) -> int:
    wire = Wire()
    faulthandler.enable()
    try:
        if len(arguments) != 1:
            raise CannotStart("Usage: python worker.py BACKEND.py")
        if _torchrun.is_launcher():
            _torchrun.serve(wire, Path(arguments[0]))
        else:
            _serve_alone(wire, load(Path(arguments[0])))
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


def _serve_alone(wire: Wire, backend: Backend) -> None:
    wire.send(backend.hello)
    while (request := wire.receive()) is not None:
        job = requested_job(request)
        reply = attempt(backend.reshard, job)
        if reply["status"] == "done":
            reply = attempt(Job._save, job)
        wire.send({"id": request["id"], **reply})


def _exit_soon(status: int) -> None:
    """A thread that a library left running would keep the interpreter alive."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
