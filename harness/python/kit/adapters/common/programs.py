"""Runs a converter's own command line, in a forked process that leaves no state behind."""

from __future__ import annotations

import multiprocessing
import runpy
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from reshardcheck import Job, Rejected

from .library import Accident, library_call


def run_script(job: Job, script: str | Path, *arguments: object) -> None:
    """Does what `python SCRIPT ARGUMENT...` does, with the modules that are already imported."""

    def run() -> None:
        sys.argv = [str(word) for word in (script, *arguments)]
        runpy.run_path(str(script), run_name="__main__")

    call_in_own_process(job, run)


def call_in_own_process(job: Job, call: Callable[[], object]) -> None:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_report_on, args=(call, sender))
    process.start()
    sender.close()
    try:
        failure = receiver.recv()
    except EOFError:
        raise RuntimeError("the converter's process ended without an answer") from None
    finally:
        process.join()
    if failure is not None:
        # A report must not depend on where its jobs were staged.
        said = str(failure).replace(str(job.source), "{source}").replace(str(job.output), "{output}")
        raise type(failure)(said)


def _report_on(call: Callable[[], object], sender: Connection) -> None:
    try:
        with library_call():
            call()
    except (Rejected, Accident) as failure:
        sender.send(failure)
    else:
        sender.send(None)
