"""Describes the model that a job's tensors belong to, in the `models` suite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ._records import Record

_SIZES = ("tp", "pp", "vpp", "ep", "etp", "dp")


@dataclass(frozen=True)
class Arrangement:
    """A framework's convention at its parallel sizes."""

    convention: str
    """The name of the convention: `hf`, `megatron`, `vllm`, `torchtitan` or `meta`."""
    tp: int = 1
    """The number of tensor-parallel ranks."""
    pp: int = 1
    """The number of pipeline stages."""
    vpp: int = 1
    """The number of virtual stages on each pipeline rank."""
    ep: int = 1
    """The number of expert-parallel ranks."""
    etp: int = 1
    """The number of tensor-parallel ranks of an expert."""
    dp: int = 1
    """The number of ranks that FSDP or ZeRO cuts over."""


@dataclass(frozen=True)
class Model:
    """A model's config, and how the source and the target store the model."""

    config: dict[str, Any]
    """The content of the model's `config.json`."""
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
