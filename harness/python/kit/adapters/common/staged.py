"""Tells an adapter whether a job was staged in the format that its converter reads."""

from __future__ import annotations

from torch.distributed.checkpoint import FileSystemReader

from reshardcheck import Job, Unsupported


def require_nested_dcp(job: Job, converter: str, flags: str = "--nest model") -> None:
    """Requires a DCP whose tensors are under one key and have the names that transformers gives them."""
    if not _is_nested_dcp(job):
        raise Unsupported(f"{converter} reads a DCP under one key: run with --source-format dcp {flags}")
    if job.model is not None and job.model.source.convention != "hf":
        raise Unsupported(f"{converter} only merges, and knows no framework's names")


def _is_nested_dcp(job: Job) -> bool:
    if not (job.source / ".metadata").exists():
        return False
    paths = FileSystemReader(job.source).read_metadata().planner_data or {}
    return all(len(path) > 1 for path in paths.values()) and len({path[0] for path in paths.values()}) == 1
