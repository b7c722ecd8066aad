"""Runs the pytest starter in a folder, and prints the seconds per case that are not its function's."""

import contextlib
import io
import sys
import time

import backend
import pytest

from reshardcheck import Job

reshard = backend.reshard
seconds_in_function = 0.0


def timed(job: Job) -> None:
    global seconds_in_function
    started = time.perf_counter()
    try:
        reshard(job)
    finally:
        seconds_in_function += time.perf_counter() - started


class CaseCounter:
    cases = 0

    def pytest_itemcollected(self) -> None:
        self.cases += 1


def main() -> None:
    backend.reshard = timed
    counter = CaseCounter()
    arguments = ["--quiet", "-p", "reshardcheck._plugin", "-p", "no:cacheprovider", sys.argv[1]]
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main(arguments, [counter])
    seconds = time.perf_counter() - started
    if status != pytest.ExitCode.OK:
        sys.exit(output.getvalue())
    print((seconds - seconds_in_function) / counter.cases)


if __name__ == "__main__":
    main()
