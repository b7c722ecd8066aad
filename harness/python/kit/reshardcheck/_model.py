"""The model that a job's tensors are, in the `models` suite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ._records import Record

_SIZES = ("tp", "pp", "vpp", "ep", "etp", "dp")


@dataclass(frozen=True)
class Arrangement:
    """A framework's convention at its parallel sizes."""

    convention: str
    """`hf`, `megatron`, `vllm`, `torchtitan` or `meta`."""
    tp: int = 1
    """Tensor-parallel ranks."""
    pp: int = 1
    """Pipeline stages."""
    vpp: int = 1
    """Virtual stages on each pipeline rank."""
    ep: int = 1
    """Expert-parallel ranks."""
    etp: int = 1
    """Tensor-parallel ranks of an expert."""
    dp: int = 1
    """Ranks that FSDP or ZeRO cuts over."""


@dataclass(frozen=True)
class Model:
    """Which model the tensors are, and how each side stores it."""

    config: dict[str, Any]
    """The content of its `config.json`."""
    source: Arrangement
    target: Arrangement


def model_of(record: Record) -> Model:
    return Model(
        config=record.child("config").fields,
        source=_arrangement(record.child("source")),
        target=_arrangement(record.child("target")),
    )


def _arrangement(record: Record) -> Arrangement:
    sizes = {name: record.size(name) for name in _SIZES if name in record.fields}
    return Arrangement(record.text("convention"), **sizes)
