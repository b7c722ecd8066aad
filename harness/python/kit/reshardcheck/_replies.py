"""Turns what a backend did into a reply that is the same from run to run."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable

from ._errors import Rejected, Unsupported
from ._job import Job
from ._pipes import Message

_MAX_MESSAGE_CHARACTERS = 400


def attempt(step: Callable[[Job], object], job: Job) -> Message:
    """Runs a step of a worker's job. The traceback of a crash goes to standard error."""
    try:
        step(job)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit too, and PyTorch's CheckpointException.
        reply = reply_to(error, job)
        if reply["status"] == "error":
            backend_frames = error.__traceback__ and error.__traceback__.tb_next
            traceback.print_exception(type(error), error, backend_frames)
        return reply
    return {"status": "done"}


def reply_to(error: BaseException, job: Job) -> Message:
    """Returns the reply of a backend that raised `error`."""
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "message": _clean(error, job)}
    if not isinstance(error, Rejected):
        return _crash(error, job)
    if failure := _import_failure_behind(error):
        return _crash(failure, job)
    labels = {name: _clean(value, job) for name in ("code", "detail") if (value := getattr(error, name))}
    return {"status": "rejected", "message": _clean(error, job), **labels}


def _crash(error: BaseException, job: Job) -> Message:
    first_line = _text(error).strip().partition("\n")[0]
    return {"status": "error", "message": _clean(f"{type(error).__name__}: {first_line}", job)}


def _import_failure_behind(rejection: Rejected) -> ImportError | None:
    """Finds a failed import that a catch-all turned into a rejection, which says nothing of the source.

    One that was only being handled does not count: the backend may have fallen back on other code.
    """
    if rejection.args and isinstance(rejection.args[0], ImportError):
        return rejection.args[0]
    error: BaseException = rejection
    is_declared_cause = True
    seen = set()
    while id(error) not in seen and (earlier := error.__cause__ or error.__context__):
        seen.add(id(error))
        is_declared_cause &= error.__cause__ is not None
        if isinstance(earlier, ImportError):
            is_quoted = _text(earlier) != "" and _text(earlier) in _text(rejection)
            return earlier if is_declared_cause or is_quoted else None
        error = earlier
    return None


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return "(no text)"


def _clean(value: object, job: Job) -> str:
    text = _text(value).replace(str(job.source), "{source}").replace(str(job.output), "{output}")
    text = re.sub(r" at 0x[0-9a-f]+", "", text)
    if len(text) > _MAX_MESSAGE_CHARACTERS:
        text = text[:_MAX_MESSAGE_CHARACTERS] + "..."
    # A lone surrogate is not valid JSON text.
    return text.encode(errors="backslashreplace").decode()
