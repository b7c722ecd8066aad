"""DeepSpeed's universal checkpoints: `merge_tp_slices`, then `ParamAffineMap.extract` for each target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed.checkpoint import constants as keys
from deepspeed.checkpoint import ds_to_universal
from deepspeed.checkpoint.affine import AFFINE_MAP_FORMAT_VERSION, AffinePiece, ParamAffineMap

from adapters.common.boxes import (
    AnyPiece,
    box_of,
    by_tensor,
    corner_in_payload,
    cut_axis,
    element_count,
    flat_index,
    group_by,
    has_view,
    is_padded,
    is_whole,
    payload_of,
    row_major,
)
from adapters.common.library import library_call, scratch_folder
from adapters.common.source import Source, require_few_pieces
from reshardcheck import Fragment, Job, Piece, Unsupported

NAME = "deepspeed-universal"
VERSION = deepspeed.__version__

# DeepSpeed uses a name as a path and as a pattern, so each tensor is converted under this one.
_PARAMETER = "parameter"
_STATES = ("fp32", "exp_avg", "exp_avg_sq")
# Each slice is three files, written and read back.
_MAX_PIECES = 150


def reshard(job: Job) -> None:
    require_few_pieces(job, _MAX_PIECES)
    source = Source(job)
    source.require_no_packed_values("torch.cat has no CPU kernel for packed 4-bit values")
    source.require_replicas_apart("DeepSpeed")
    source.require_one_global_shape("DeepSpeed")
    source.require_empty_boxes_inside("DeepSpeed")
    # Everything is translated first, so that a rejection never comes from a job that is unsupported.
    descriptions = {
        name: _describe(source, fragments, _is_vocabulary(job, name))
        for name, fragments in source.tensors.items()
    }
    targets = {name: _slices(pieces) for name, pieces in by_tensor(job.targets).items()}
    target_maps = {name: _affine_map(slices) for name, slices in targets.items()}
    with scratch_folder(job) as folder:
        for number, (name, slices) in enumerate(targets.items()):
            whole = _merge(source, _slices(source.tensors[name]), descriptions[name], folder / str(number))
            for index, pieces in enumerate(slices):
                if len(pieces) == 1 and is_whole(pieces[0]) and not has_view(pieces[0]):
                    pieces[0].write(whole)
                    continue
                with library_call():
                    extracted = target_maps[name].extract(whole, index)
                pieces[0].write_payload(extracted)


def _slices(pieces: Sequence[AnyPiece]) -> list[list[AnyPiece]]:
    """The pieces of each payload. DeepSpeed's word for one is a tensor-parallel slice."""
    return list(group_by(pieces, payload_of).values())


def _merge(source: Source, slices: list[list[Fragment]], description: dict[str, Any], folder: Path) -> Any:
    extracted, merged = folder / "extracted", folder / "merged"
    for index, fragments in enumerate(slices):
        flat = source.payload(fragments[0]).torch().flatten()
        # A rank that holds none of a parameter writes no file for it.
        for state in _STATES if flat.numel() else ():
            ds_to_universal.dump_param_fragment(
                str(extracted), index, 0, state, flat, _PARAMETER, 0, flat.numel()
            )
        for loss in {source.losses[fragment] for fragment in fragments if fragment in source.losses}:
            for path in (extracted / _PARAMETER / str(index)).iterdir():
                loss.inflict(path)
    info = {keys.UNIVERSAL_CHECKPOINT_VERSION_KEY: keys.UNIVERSAL_CHECKPOINT_VERSION_VALUE, **description}
    shapes = [fragments[0].payload_shape for fragments in slices]
    with library_call():
        ds_to_universal.merge_tp_slices(info, str(merged), str(extracted), len(slices), (_PARAMETER, shapes))
        return torch.load(merged / _PARAMETER / "fp32.pt", weights_only=False)[keys.PARAM]


def _is_vocabulary(job: Job, name: str) -> bool:
    """A model's tensors are told by name, as DeepSpeed tells them, and others by their recipe."""
    if job.model is not None:
        return "embed" in name or "lm_head" in name
    if job.layout is None or job.layout["kind"] != "mesh" or name not in job.layout["tensors"]:
        return False
    return any(placement["type"] == "vocab" for placement in job.layout["tensors"][name]["placements"])


def _describe(source: Source, fragments: list[Fragment], is_vocabulary: bool) -> dict[str, Any]:
    """The tensor's entries in `universal_checkpoint_info`: a category where one fits, else an affine map."""
    if 0 in fragments[0].global_shape:
        raise Unsupported("a universal checkpoint stores nothing for a parameter without elements")
    for fragment in fragments:
        stored, declared = source.payload(fragment).shape, fragment.payload_shape
        if stored != declared and math.prod(stored) == math.prod(declared):
            raise Unsupported("DeepSpeed stores slices flat, so a wrong shape of the right size is lost")
    slices = _slices(fragments)
    if len(slices) == len(fragments) and not any(map(has_view, fragments)):
        category = _one_box_category(fragments, is_vocabulary)
    else:
        category = _sub_parameter_category(slices)
    if category is not None:
        return category
    maps = {_PARAMETER: _affine_map(slices).to_dict()}
    return {
        keys.AFFINE_MAP: {keys.AFFINE_MAP_VERSION: AFFINE_MAP_FORMAT_VERSION, keys.AFFINE_MAP_PARAMS: maps}
    }


def _one_box_category(fragments: list[Fragment], is_vocabulary: bool) -> dict[str, Any] | None:
    axis = cut_axis(fragments)
    if any(map(is_padded, fragments)):
        # DeepSpeed gives this category to matrices only, not to a head's bias.
        is_matrix = len(fragments[0].global_shape) == 2
        if not (is_vocabulary and is_matrix and axis == 0 and _is_padded_at_the_end(fragments)):
            return None
        return {
            keys.VOCABULARY_PARAMETER_PATTERNS: [_PARAMETER],
            keys.ORIGINAL_VOCAB_SIZE: fragments[0].global_shape[0],
        }
    if all(map(is_whole, fragments)):
        if len(fragments) == 1:
            return {}  # As without tensor parallelism, where no parameter is given a category.
        groups = {fragment.replica_group_id for fragment in fragments}
        return (
            {keys.TP_REPLICATED_PARAMETER_PATTERNS: [_PARAMETER]}
            if len(groups - {None}) == len(groups) == 1
            else None
        )
    if axis == 0:
        return {}
    return {keys.PARAMETER_WITH_ROW_PARALLELISM_PATTERNS: [_PARAMETER]} if axis == 1 else None


def _is_padded_at_the_end(fragments: list[Fragment]) -> bool:
    """Whether joining the payloads along axis 0 puts all padding after all data, as for a vocabulary."""
    start = 0
    for fragment in fragments:
        if fragment.local_shape[1:] != fragment.element_extent[1:]:
            return False
        if element_count(fragment) and fragment.element_offset[0] != start + fragment.padding_before[0]:
            return False
        start += fragment.local_shape[0]
    return True


def _sub_parameter_category(slices: list[list[Fragment]]) -> dict[str, Any] | None:
    """Fused parts, each cut along the same axis, and each slice its share of every part in turn."""
    if len({len(fragments) for fragments in slices}) > 1 or len(slices[0]) < 2:
        return None
    parts = list(zip(*slices))
    axis = cut_axis([fragment for part in parts for fragment in part])
    if axis is None:
        return None
    for fragments in slices:
        shape, start = list(fragments[0].global_shape), 0
        for fragment in fragments:
            corner = tuple(start if other == axis else 0 for other in range(len(shape)))
            if is_padded(fragment) or corner_in_payload(fragment) != corner:
                return None
            start += fragment.element_extent[axis]
        if fragments[0].payload_shape != (*shape[:axis], start, *shape[axis + 1 :]):
            return None
    widths = [[fragment.element_extent[axis] for fragment in part] for part in parts]
    fused_shape = (*shape[:axis], tuple(map(sum, widths)), *shape[axis + 1 :])
    return {
        keys.PARAMETER_WITH_SUB_PARAMS: [
            {"patterns": [_PARAMETER], "shape": fused_shape, "partition_dim": axis}
        ],
        keys.SUB_PARAM_SHARD_WIDTHS: {_PARAMETER: widths},
    }


def _affine_map(slices: Sequence[Sequence[Piece]]) -> Any:
    holders: dict[object, set[int]] = {}
    for index, pieces in enumerate(slices):
        if any(map(is_padded, pieces)) or sum(map(element_count, pieces)) != math.prod(
            pieces[0].payload_shape
        ):
            raise Unsupported(
                "an affine map accounts for every element of a slice: no padding, no other tensor"
            )
        for piece in pieces:
            holders.setdefault(_replica_key(piece), set()).add(index)
    shape = slices[0][0].global_shape
    strides = row_major(shape)

    def affine(piece: Piece) -> Any:
        start, locations = flat_index(piece.element_offset, strides), holders[_replica_key(piece)]
        return AffinePiece(
            piece.element_extent, start, strides, piece.payload_offset, piece.payload_strides, locations
        )

    return ParamAffineMap(
        shape,
        {index: pieces[0].payload_shape for index, pieces in enumerate(slices)},
        {
            index: [affine(piece) for piece in pieces if element_count(piece)]
            for index, pieces in enumerate(slices)
        },
    )


def _replica_key(piece: Piece) -> object:
    """Equal for pieces that are meant as copies of each other."""
    if isinstance(piece, Fragment):
        return piece.replica_group_id or piece, box_of(piece)
    return box_of(piece)
