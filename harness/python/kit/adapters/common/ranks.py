"""Real gloo ranks. They are forked for each call, which is quick after import and leaves no state behind."""

from __future__ import annotations

import gc
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
import torch.utils.serialization  # Else every rank would import it for `torch.save`.

from reshardcheck import Rejected, Unsupported

from .library import Accident

MAX_RANKS = 16
_COLLECTIVE_TIMEOUT = timedelta(minutes=2)


def require_startable(*world_sizes: int) -> None:
    if max(world_sizes) > MAX_RANKS:
        raise Unsupported(f"the adapter starts a process for each rank, and at most {MAX_RANKS}")


def run_ranks(world_size: int, work: Callable[[int], Any], scratch: Path) -> list[Any]:
    """What `work(rank)` returns on each rank, or the failure of the lowest rank that failed by itself."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    sys.stdout.flush()
    children = [os.fork() or _be_rank(rank, world_size, work, folder) for rank in range(world_size)]
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    for status in statuses:
        if status != 0:
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise RuntimeError(f"a rank ended with {cause}")
    outcomes = [torch.load(folder / str(rank), weights_only=False) for rank in range(world_size)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    for failure in failures:
        if not _is_lost_peer(failure):
            raise failure
    if failures:
        raise RuntimeError(f"the ranks lost each other: {failures[0]}")
    return outcomes


def _is_lost_peer(failure: Exception) -> bool:
    """A rank that fails exits, which frees the others from their collective with an error of gloo's."""
    return "gloo/transport" in str(failure)


def _be_rank(rank: int, world_size: int, work: Callable[[int], Any], folder: Path) -> NoReturn:
    status = 1
    try:
        gc.disable()  # A collection would touch, and so copy, every page of the parent.
        store = f"file://{folder}/store"
        dist.init_process_group("gloo", store, _COLLECTIVE_TIMEOUT, world_size, rank)
        try:
            outcome = work(rank)
        except (Rejected, Unsupported, Accident) as error:
            outcome = error
        else:
            with suppress(RuntimeError):  # Another rank has failed, and says why.
                dist.barrier()
        torch.save(outcome, folder / str(rank))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
