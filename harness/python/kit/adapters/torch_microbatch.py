"""PyTorch's pipeline microbatching: `merge_chunks`, then `split_args_kwargs_into_chunks`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.pipelining import microbatch

from adapters.common.boxes import by_tensor, cut_axis, is_whole, require_no_padding, require_one_box_per_rank
from adapters.common.library import library_call
from adapters.common.source import Source
from adapters.common.torch_views import local_tensor
from reshardcheck import Fragment, Job, Piece, Target, Unsupported

NAME = "torch-microbatch"
VERSION = torch.__version__


def reshard(job: Job) -> None:
    source = Source(job)
    source.require_no_packed_values("torch.cat has no CPU kernel for packed 4-bit values")
    source.require_intact_files("microbatching")
    source.require_one_global_shape("microbatching")
    source.require_declared_replicas("microbatching")
    source.require_empty_boxes_inside("microbatching")
    source.require_views_fit()
    for side in (job.fragments, job.targets):
        require_no_padding(side, "a microbatch")
        require_one_box_per_rank(side, "a microbatched tensor")
    targets = by_tensor(job.targets)
    # Everything is translated first, so that a rejection never comes from a job that is unsupported.
    merges = {name: _merge_arguments(source, fragments) for name, fragments in source.tensors.items()}
    splits = {name: _split_spec(pieces) for name, pieces in targets.items()}
    for name, pieces in targets.items():
        with library_call():
            whole = microbatch.merge_chunks(*merges[name])
            chunks, _ = microbatch.split_args_kwargs_into_chunks((whole,), None, len(pieces), (splits[name],))
        for target, (chunk,) in zip(pieces, chunks):
            target.write(chunk)


def _spec(pieces: Sequence[Piece]) -> Any:
    if all(map(is_whole, pieces)) and (len(pieces) > 1 or not pieces[0].global_shape):
        return microbatch._Replicate()
    axis = cut_axis(pieces)
    if axis is None:
        raise Unsupported("microbatches have no offsets: they are copies, or cuts of one axis in rank order")
    return microbatch.TensorChunkSpec(axis)


def _merge_arguments(source: Source, fragments: list[Fragment]) -> tuple[list[Any], Any]:
    chunks = [local_tensor(fragment, source.payload(fragment).torch()) for fragment in fragments]
    spec = _spec(fragments)
    if any(chunk.shape != fragment.local_shape for chunk, fragment in zip(chunks, fragments)):
        axis = getattr(spec, "split_dim", None)
        cross_sections = {
            (chunk.dim(), *(n for k, n in enumerate(chunk.shape) if k != axis)) for chunk in chunks
        }
        if len(cross_sections) == 1:
            raise Unsupported("microbatching is not told how large the whole should be")
    return chunks, spec


def _split_spec(targets: list[Target]) -> Any:
    if all(map(is_whole, targets)):
        return microbatch._Replicate()
    spec = _spec(targets)
    size, count = targets[0].global_shape[spec.split_dim], len(targets)
    if size < count:
        raise Unsupported("microbatching makes fewer chunks rather than empty ones")
    lengths = [size // count + (index < size % count) for index in range(count)]
    if [target.element_extent[spec.split_dim] for target in targets] != lengths:
        raise Unsupported("microbatching only cuts as tensor_split does")
    return spec
