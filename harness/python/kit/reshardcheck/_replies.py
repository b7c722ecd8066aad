"""Turns what a backend did into a reply that is the same from run to run."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable

from ._errors import Rejected, Unsupported
from ._job import Job
from ._wire import Message

_MAX_MESSAGE_CHARACTERS = 400


def attempt(step: Callable[[Job], object], job: Job) -> Message:
    try:
        step(job)
    except Rejected as error:
        labels = {name: _clean(value, job) for name in ("code", "detail") if (value := getattr(error, name))}
        return {"status": "rejected", "message": _clean(error, job), **labels}
    except Unsupported as error:
        return {"status": "unsupported", "message": _clean(error, job)}
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit too, and PyTorch's CheckpointException.
        backend_frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, backend_frames)
        first_line = _text(error).strip().partition("\n")[0]
        return {"status": "error", "message": _clean(f"{type(error).__name__}: {first_line}", job)}
    return {"status": "done"}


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
