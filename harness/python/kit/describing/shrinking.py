"""Makes a full-sized config tiny, so that its model still builds and runs.

Transformers does not say which fields are sizes, so their names decide. The numbers of heads are divided by
one factor, the widths of heads by another, and the hidden size by both, which keeps their products equal.
Plans are tried from the smallest up, and the first whose model runs a forward pass is taken.
"""

from __future__ import annotations

import inspect
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from .listing import fields_of
from .models import ModelSource, NotDescribed

Fields = dict[str, Any]

# A model of this size is already small, and is taken as it is.
SMALL_ELEMENTS = 1 << 22
MOST_ELEMENTS = 1 << 25
VOCABULARY = 256
POSITIONS = 256
# The last keeps the heads as wide as they are, for a model whose code fixes how their rows are used.
HEAD_WIDTH_GOALS = (8, 32, 1 << 20)

LAYERS = re.compile(r"^((num|n)_(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers|depth)$")
LEADING_LAYERS = re.compile(r"^(first_k_dense_replace|num_dense_layers|moe_layer_start_index)$")
LAYER_NUMBERS = re.compile(r"(layers?|indexes|indices|idxs|ids)$")
HEADS = re.compile(r"(?<!d_)heads?$|^(mamba_)?n_groups$|^o_groups$")
HEAD_WIDTHS = re.compile(r"head_(dim|size)$|^(d_head|mamba_d_head|d_kv|kv_channels|rotary_dim)$")
HIDDEN = ("hidden_size", "d_model", "n_embd", "embed_dim", "dim")
WIDTHS = re.compile(
    r"(hidden|intermediate|embedding|ffn|mlp)_size|_(dim|rank|width)$|^(d_model|n_embd|n_inner|d_inner|d_ff|dff|dim)$"
    r"|^mamba_d_ssm$"
)
EXPERTS = re.compile(r"^(moe_)?(num|n)_(local_|routed_)?experts$")
CHOSEN_EXPERTS = re.compile(r"^(num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts)$")


def shrunk_config(source: ModelSource) -> str:
    """Returns a tiny config of the same architecture, as JSON."""
    if sum(parameter.numel() for parameter in source.build().parameters()) <= SMALL_ELEMENTS:
        return json.dumps(source.fields)
    full = fields_of(source.config())
    failure = "it stays too large"
    for layers, divides_heads, head_width in itertools.product((2, 6, None), (True, False), HEAD_WIDTH_GOALS):
        tiny = source.with_fields(Plan(full, layers, head_width, divides_heads).shrunk(full))
        try:
            if elements_of(tiny.build()) <= MOST_ELEMENTS:
                run_forward(tiny.build("cpu"))
                return json.dumps(tiny.fields)
        except Exception as error:
            failure = " ".join(str(error).split())
    raise NotDescribed("not_shrunk", failure)


def elements_of(model: Any) -> int:
    return sum(tensor.numel() for tensor in itertools.chain(model.parameters(), model.buffers()))


def run_forward(model: Any) -> None:
    """Runs a model on a few tokens. A model that takes no tokens, such as an image encoder, is only built."""
    if model.main_input_name != "input_ids":
        return
    tokens = torch.arange(5, 9).unsqueeze(0)
    inputs: dict[str, Any] = {"input_ids": tokens}
    takes = inspect.signature(model.forward).parameters
    if "use_cache" in takes:
        inputs["use_cache"] = False
    if "decoder_input_ids" in takes and getattr(model.config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = tokens
    with torch.no_grad():
        model.float().eval()(**inputs)


def sections(fields: Fields) -> Iterator[Fields]:
    """Yields a config and the configs inside it, the language model's first."""
    inner = [(name, value) for name, value in fields.items() if is_section(name, value)]
    for _, value in sorted(inner, key=lambda item: item[0] != "text_config"):
        yield from sections(value)
    yield fields


def is_section(name: str, value: Any) -> bool:
    return isinstance(value, dict) and (name.endswith("config") or "model_type" in value)


def counts(fields: Fields, pattern: re.Pattern[str]) -> list[int]:
    return [
        value for name, value in fields.items() if pattern.search(name) and type(value) is int and value > 0
    ]


def hidden_size(fields: Fields) -> int | None:
    # Qwen2-VL's tower has an `embed_dim` of its own, and the language model's `hidden_size`.
    names = ("embed_dim", *HIDDEN)
    return next((fields[name] for name in names if type(fields.get(name)) is int), None)


class Plan:
    """One way to shrink a config: to about so many layers, and to heads of about this width."""

    def __init__(self, full: Fields, layers: int | None, head_width: int, divides_heads: bool) -> None:
        self.layers = layers
        self.head_width = head_width
        self.divides_heads = divides_heads
        self.token_ids: dict[int, int] = {}
        # A projector names the hidden sizes of the towers that it joins, so each shrinks alike everywhere.
        self.hidden_sizes: dict[int, int] = {}
        for fields in sections(full):
            if (hidden := hidden_size(fields)) and counts(fields, HEADS):
                self.hidden_sizes.setdefault(hidden, hidden // math.prod(self.factors(fields)))

    def factors(self, fields: Fields) -> tuple[int, int]:
        """Returns what the numbers of heads are divided by, and what the widths of heads are divided by."""
        hidden = hidden_size(fields) or 0
        heads = [count for count in counts(fields, HEADS) if count > 1]
        common = math.gcd(hidden, *heads)
        fitting = [it for it in range(1, min(heads, default=0) // 2 + 1) if common % it == 0]
        of_heads = max(fitting, default=1) if self.divides_heads else 1
        widths = counts(fields, HEAD_WIDTHS) or [hidden // max(heads, default=8)]
        common = math.gcd(hidden // of_heads, *(width // 2 for width in widths))
        fitting = [it for it in range(1, min(widths) // self.head_width + 1) if common % it == 0]
        return of_heads, max(fitting, default=1)

    def shrunk(self, fields: Fields) -> Fields:
        of_heads, of_widths = self.factors(fields)
        tiny = {}
        for name, value in fields.items():
            if is_section(name, value):
                value = self.shrunk(value)
            elif re.search(r"token_(ids?|index)$", name):
                value = self.token_id(value)
            elif type(value) is int and value > 1:
                value = self.size(fields, name, value, of_heads, of_widths)
            elif isinstance(value, list) and value and WIDTHS.search(name) and type(value[0]) is int:
                value = [self.width(fields, width, of_heads * of_widths) for width in value]
            elif isinstance(value, dict):
                value = with_rotary_sections(value, of_widths)
            tiny[name] = value
        return self.with_few_layers(tiny)

    def size(self, fields: Fields, name: str, value: int, of_heads: int, of_widths: int) -> int:
        if HEADS.search(name):
            return max(value // of_heads, 1)
        if HEAD_WIDTHS.search(name):
            return max(value // of_widths, 2)
        if "vocab_size" in name:
            return min(value, VOCABULARY)
        if name in ("max_position_embeddings", "n_positions") and not has_scaled_rotary(fields):
            return min(value, POSITIONS)
        if EXPERTS.search(name):
            return min(value, 8)
        if CHOSEN_EXPERTS.search(name) or name == "n_group":
            return 2
        if name == "topk_group":
            return 1
        if WIDTHS.search(name):
            return self.width(fields, value, of_heads * of_widths)
        return value

    def width(self, fields: Fields, value: int, factor: int) -> int:
        own = hidden_size(fields)
        has_heads = bool(counts(fields, HEADS))
        if own and value == own and has_heads:
            return own // factor
        if value in self.hidden_sizes:
            return self.hidden_sizes[value]
        for full, tiny in self.hidden_sizes.items():
            if value % full == 0 and (full == own or not has_heads):
                return value // full * tiny
        if not has_heads:
            factor = max([full // tiny for full, tiny in self.hidden_sizes.items()], default=factor)
        return min(value, math.ceil(value / factor / 8) * 8)

    def token_id(self, value: Any) -> Any:
        """Moves a special token into the small vocabulary, and keeps different tokens apart."""
        if isinstance(value, list):
            return [self.token_id(each) for each in value]
        if type(value) is not int or value < VOCABULARY // 2:
            return value
        return self.token_ids.setdefault(value, VOCABULARY - 1 - len(self.token_ids))

    def with_few_layers(self, fields: Fields) -> Fields:
        """Keeps the first layers, and enough of them to have one of each kind."""
        totals = set(counts(fields, LAYERS))
        if self.layers is None or not totals:
            return fields
        by_layer = [
            name for name, value in fields.items() if isinstance(value, list) and len(value) in totals
        ]
        kept = max([self.layers, *(count + 1 for count in counts(fields, LEADING_LAYERS))])
        for name in by_layer:
            kinds = [json.dumps(kind) for kind in fields[name]]
            if len(set(kinds)) <= 4:
                kept = max(kept, *(kinds.index(kind) + 1 for kind in kinds))
        for name, value in fields.items():
            if (
                name not in by_layer
                and LAYER_NUMBERS.search(name)
                and "token" not in name
                and is_numbers(value)
            ):
                kept = max(kept, min(value) + 1)
        tiny = dict(fields)
        for name, value in fields.items():
            if LAYERS.search(name) and type(value) is int:
                tiny[name] = min(value, kept)
            elif name in by_layer:
                tiny[name] = value[:kept]
            elif LAYER_NUMBERS.search(name) and "token" not in name and is_numbers(value):
                tiny[name] = [number for number in value if number < kept]
            elif name == "per_layer_config" and isinstance(value, dict):
                tiny[name] = {layer: own for layer, own in value.items() if int(layer) < kept}
        return tiny


def is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is int for each in value)


def has_scaled_rotary(fields: Fields) -> bool:
    return "original_max_position_embeddings" in json.dumps(fields)


def with_rotary_sections(settings: Fields, factor: int) -> Fields:
    """Shrinks the rotary settings that have an entry for each pair of a head's rows."""
    tiny = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            value = with_rotary_sections(value, factor)
        elif name == "mrope_section":
            rest = [max(part // factor, 1) for part in value[1:]]
            value = [sum(value) // factor - sum(rest), *rest]
        elif name in ("short_factor", "long_factor"):
            value = value[: len(value) // factor]
        elif HEAD_WIDTHS.search(name) and type(value) is int:
            value //= factor
        tiny[name] = value
    return tiny
