"""Runs a kept job again, in the caller's process."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ._job import Job


def replay(reshard: Callable[[Job], object], kept: str | os.PathLike[str], *, debug: bool = False) -> Path:
    """Calls `reshard` on a job that `--keep` kept, and returns the new folder that holds its output.

    Whatever `reshard` raises comes through. With `debug`, pdb stops at its first line.
    """
    folder = Path(kept).absolute()
    if not (folder / "source").is_dir():
        raise FileNotFoundError(
            f"{kept} is not a kept job: it has no source folder. "
            "`reshardcheck run --keep DIR` keeps each job as DIR/CASE-ID."
        )
    model_file = folder / "model.json"
    model = json.loads(model_file.read_bytes()) if model_file.exists() else None
    # The kept output is the evidence, and a backend expects an empty folder.
    job = Job(folder / "source", tempfile.mkdtemp(prefix="replay-", dir=folder), model=model)
    if debug:
        import pdb

        pdb.runcall(reshard, job)
    else:
        reshard(job)
    job._save()
    return job.output
