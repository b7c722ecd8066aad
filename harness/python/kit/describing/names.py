"""Asks transformers under which names it saves a model, and which other names it loads alike."""

from __future__ import annotations

import re
from typing import Any

import torch

from .models import NotDescribed
from .tracing import Block, CopyRecorder

try:
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping
except ImportError:
    # Before release 5, transformers only renamed tensors, by a table in the model's class.
    loading = None

MOST_TENSORS = 1 << 20

Shapes = dict[str, tuple[int, ...]]


def tie_groups(model: Any) -> list[list[str]]:
    """Returns the names of each distinct tensor in memory. The name that is saved comes first."""
    groups: dict[int, list[str]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.Tensor):
            groups.setdefault(id(tensor), []).append(name)
    patterns = [
        re.compile(pattern)
        for module in model.modules()
        for pattern in getattr(module, "_tied_weights_keys", None) or ()
    ]
    followers = getattr(model, "all_tied_weights_keys", None)

    def is_follower(name: str) -> bool:
        return name in followers if followers else any(pattern.search(name) for pattern in patterns)

    return [sorted(group, key=is_follower) if len(group) > 1 else group for group in groups.values()]


def shapes_in_memory(model: Any) -> Shapes:
    state = model.state_dict()
    return {name: tuple(tensor.shape) for name, tensor in state.items() if isinstance(tensor, torch.Tensor)}


def saved_tensors(model: Any, shapes: Shapes) -> dict[str, tuple[tuple[int, ...], list[Block]]]:
    """Returns the shape of each tensor that saving makes of these, and the blocks that it is made of."""
    if (
        sum(shape[0] if len(shape) == 3 and "expert" in name else 1 for name, shape in shapes.items())
        > MOST_TENSORS
    ):
        raise NotDescribed("too_large", f"the model has more than {MOST_TENSORS} tensors")
    tensors = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    sources = {id(tensor): name for name, tensor in tensors.items()}
    with CopyRecorder(tensors) as recorder:
        saved = as_saved(model, dict(tensors))
    found = {}
    for name, tensor in saved.items():
        shape = tuple(tensor.shape)
        if id(tensor) in sources:
            found[name] = shape, [whole_block(sources[id(tensor)], shape)]
        else:
            found[name] = shape, recorder.blocks_of(tensor)
    return found


def whole_block(source: str, shape: tuple[int, ...]) -> Block:
    zeros = (0,) * len(shape)
    return Block(source, zeros, shape, zeros, tuple(range(len(shape))), (1,) * len(shape))


def as_saved(model: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    if loading is not None:
        return dict(loading.revert_weight_conversion(model, tensors))
    table = getattr(model, "_checkpoint_conversion_mapping", None) or {}
    reverse = {new: re.sub(r"\(.*\)", "", old.lstrip("^")) for old, new in table.items()}
    return {replace_first(name, reverse): tensor for name, tensor in tensors.items()}


def replace_first(name: str, table: dict[str, str]) -> str:
    for pattern, replacement in table.items():
        renamed, count = re.subn(pattern, replacement, name)
        if count:
            return renamed
    return name


def other_spellings(model: Any, stored: list[str]) -> dict[str, str]:
    """For each of the `stored` names that transformers would load, returns the listing's name for it."""
    shapes = shapes_in_memory(model)
    destination = DestinationFinder(model, shapes)
    known: dict[Any, str] = {(name, None, None): name for name in shapes}
    for name in saved_tensors(model, shapes):
        known[destination.of(name)] = name
    return {name: known[place] for name in stored if (place := destination.of(name)) in known}


class DestinationFinder:
    """Follows a stored name through the loader's renamings."""

    def __init__(self, model: Any, shapes: Shapes) -> None:
        self.model = model
        self.shapes = shapes
        rules = get_model_conversion_mapping(model) if loading is not None else []
        self.renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
        self.converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]

    def of(self, name: str) -> tuple[str, str | None, str | None]:
        """Returns the tensor in memory, the part of it that the name fills, and the number of its expert."""
        if loading is None:
            return self.before_release_5(name), None, None
        prefix = self.model.base_model_prefix
        target, part = loading.rename_source_key(name, self.renamings, self.converters, prefix, self.shapes)
        numbers = re.findall(r"(?<=[._])\d+(?=\.)", name) if part is not None and "*" in part else []
        return target, part, numbers[-1] if numbers else None

    def before_release_5(self, name: str) -> str:
        name = replace_first(name, getattr(self.model, "_checkpoint_conversion_mapping", None) or {})
        for old, new in (
            ("LayerNorm.gamma", "LayerNorm.weight"),
            ("LayerNorm.beta", "LayerNorm.bias"),
            ("weight_g", "parametrizations.weight.original0"),
            ("weight_v", "parametrizations.weight.original1"),
        ):
            if name.endswith(old):
                name = name.removesuffix(old) + new
        prefix = f"{self.model.base_model_prefix}."
        spellings = (name, prefix + name, name.removeprefix(prefix))
        return next((spelling for spelling in spellings if spelling in self.shapes), name)
