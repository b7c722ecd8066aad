"""The boundary between an adapter and its library: only what is raised inside it is a rejection."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reshardcheck import Job, Rejected, Unsupported


@contextmanager
def scratch_folder(job: Job) -> Iterator[Path]:
    """For the library's own files. It is in the output folder, which the runner clears even after a kill."""
    with tempfile.TemporaryDirectory(dir=job.output) as folder:
        try:
            yield Path(folder)
        except Rejected as error:
            raise Rejected(str(error).replace(folder, "{checkpoint}")) from None


@contextmanager
def library_call() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, MemoryError, ImportError, Rejected, Unsupported):
        raise
    except BaseException as error:  # PyTorch's CheckpointException is not an Exception.
        cause = _cause(error)
        first_line = str(cause).strip().partition("\n")[0]
        raise Rejected(f"{type(cause).__name__}: {first_line}".removesuffix(": ")) from None


def _cause(error: BaseException) -> BaseException:
    """A CheckpointException only lists what each rank raised."""
    failures = getattr(error, "failures", None)
    return _cause(failures[min(failures)][0]) if failures else error
