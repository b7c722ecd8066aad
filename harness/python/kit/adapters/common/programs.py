"""Runs a converter's own command line, in a forked process that leaves no state behind."""

from __future__ import annotations

import multiprocessing
import runpy
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from reshardcheck import Rejected

from .library import Accident, library_call


def run_script(script: str | Path, *arguments: object) -> None:
    """Does what `python SCRIPT ARGUMENT...` does, with the modules that are already imported."""
    line = [str(word) for word in (script, *arguments)]
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_run_and_report, args=(line, sender))
    process.start()
    sender.close()
    try:
        failure = receiver.recv()
    except EOFError:
        raise RuntimeError("the converter's process ended without an answer") from None
    finally:
        process.join()
    if failure is not None:
        raise failure


def _run_and_report(line: list[str], sender: Connection) -> None:
    sys.argv = line
    try:
        with library_call():
            runpy.run_path(line[0], run_name="__main__")
    except (Rejected, Accident) as failure:
        sender.send(failure)
    else:
        sender.send(None)
