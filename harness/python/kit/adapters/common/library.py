"""The boundary between an adapter and its library: only a check that fails inside it is a rejection."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import FrameSummary, extract_tb

from reshardcheck import Job, Rejected, Unsupported

# What the interpreter raises when code trips over input that it did not expect.
_SLIPS = (ArithmeticError, AttributeError, LookupError, NameError, StopIteration, TypeError)
# The machine's doing or the adapter's, not the library's.
_NOT_THE_LIBRARY = (KeyboardInterrupt, MemoryError, ImportError, Rejected, Unsupported)


class Accident(Exception):
    """The library died of an error that none of its checks raised. That is a crash, not a rejection."""


@contextmanager
def scratch_folder(job: Job) -> Iterator[Path]:
    """For the library's own files. It is in the output folder, which the runner clears even after a kill."""
    with tempfile.TemporaryDirectory(dir=job.output) as folder:
        try:
            yield Path(folder)
        except (Rejected, Accident) as error:
            raise type(error)(str(error).replace(folder, "{checkpoint}")) from error.__cause__


@contextmanager
def library_call() -> Iterator[None]:
    try:
        yield
    except (*_NOT_THE_LIBRARY, Accident):
        raise
    except BaseException as error:  # PyTorch's CheckpointException is not an Exception.
        cause, origin = _cause(error)
        # A bare `assert` says nothing, so its own text stands in.
        first_line = str(cause).strip().partition("\n")[0] or origin.line or ""
        said = f"{type(cause).__name__}: {first_line}".removesuffix(": ")
        if isinstance(cause, _SLIPS) and not _is_raise_statement(origin):
            raise Accident(said) from cause
        raise Rejected(said) from cause


@contextmanager
def library_setup() -> Iterator[None]:
    """For calls that see a model's sizes and no checkpoint. What they refuse, the library cannot express."""
    try:
        with library_call():
            yield
    except Rejected as error:
        raise Unsupported(f"the library builds no such model: {error}") from None


def _cause(error: BaseException) -> tuple[BaseException, FrameSummary]:
    """The first error and where it arose. A CheckpointException only lists what each rank raised."""
    stack = extract_tb(error.__traceback__)
    while failures := getattr(error, "failures", None):
        error, stack = failures[min(failures)]
    return error, stack[-1]


def _is_raise_statement(origin: FrameSummary) -> bool:
    """Judged by the source, since an error that comes from another rank has lost its frames."""
    return (origin.line or "").startswith("raise ")
