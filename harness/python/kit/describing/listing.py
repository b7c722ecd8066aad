"""Writes the tensors of one config as a listing, the TOML that docs/descriptions.md defines."""

from __future__ import annotations

import inspect
import json
import re
import string
from typing import Any

from . import names
from .models import VERSION, ModelSource
from .tracing import Block

# A number that is a whole component of a dotted name.
NUMBER = re.compile(r"(?<![^.])(0|[1-9]\d{0,8})(?![^.])")
VARIABLES = string.ascii_lowercase[8:]

Numbers = tuple[int, ...]


def listing_of(source: ModelSource) -> str:
    model = source.build()
    config = source.config()
    lines = [
        f"# The tensors of {type(model).__name__} at the sizes of one config, read from {VERSION}.",
        "[listing]",
        f"model_type = {toml(source.fields['model_type'])}",
        f"base_prefix = {toml(model.base_model_prefix + '.' if model.base_model_prefix else '')}",
        f"ignored = {toml(ignored_patterns(model))}",
        f"defaults = {toml(json.dumps(defaults_of(config), sort_keys=True))}",
        f"config = {toml(json.dumps(source.fields, sort_keys=True))}",
    ]
    for entry, members in tensor_entries(model, ties_of(model, source)).items():
        for numbers in as_products(members):
            ranges = ", ".join(f'{name} = "{as_ranges(values)}"' for name, values in zip(VARIABLES, numbers))
            lines += [
                "",
                "[[listing.tensors]]",
                entry[0],
                *[f"for = {{ {ranges} }}"] * bool(numbers),
                *entry[1:],
            ]
    return "\n".join(lines) + "\n"


def ignored_patterns(model: Any) -> list[str]:
    """Returns the patterns for the tensors that loading drops. The binary's patterns cannot look around."""
    patterns = model._keys_to_ignore_on_load_unexpected or ()
    return sorted(pattern for pattern in patterns if not re.search(r"\(\?[=!<]", pattern))


def config_as_read(source: ModelSource) -> Any:
    """Returns the config with its defaults filled in and its older spellings replaced."""
    fields = fields_of(source.config())
    if "quantization_config" in source.fields:
        fields["quantization_config"] = source.fields["quantization_config"]
    return fields


def fields_of(config: Any) -> Any:
    """Returns every field of a config, with the special floats spelled as in a saved file."""
    fields = json.loads(
        config.to_json_string(use_diff=False), parse_constant=lambda name: {"__float__": name}
    )
    fields.pop("_name_or_path", None)
    return fields


def defaults_of(config: Any) -> Any:
    """Returns what a config's class gives the fields that a file leaves out, and the same for its parts."""
    try:
        defaults = fields_of(type(config)())
    except Exception:
        # A class that only joins other configs has no defaults of its own.
        defaults = {}
    # A size that the class works out from others has no default of its own.
    for name, parameter in inspect.signature(type(config).__init__).parameters.items():
        if parameter.default is None and isinstance(defaults.get(name), (int, float)):
            defaults[name] = None
    for name in getattr(config, "sub_configs", {}):
        part: Any = getattr(config, name, None)
        usual = defaults.get(name) or {}
        if hasattr(part, "to_json_string"):
            own = defaults_of(part)
            # The outer class may choose other sizes for a part than the part's own class does.
            is_usual = usual.get("model_type") == part.model_type
            derived = {
                field: None for field, value in own.items() if value is None and type(usual.get(field)) is int
            }
            defaults[name] = {**usual, **derived} if is_usual else own
    return defaults


def ties_of(model: Any, source: ModelSource) -> dict[str, list[str]]:
    """Returns the name of each distinct tensor in memory, with the other names that it has."""
    ties = {group[0]: group[1:] for group in names.tie_groups(model)}
    # T5's class ties the head whatever the config says, and unties it when it loads a head of its own.
    if source.fields.get("tie_word_embeddings") is False and getattr(
        model.config, "tie_word_embeddings", False
    ):
        head = model.get_output_embeddings()
        for name in (f"{name}.weight" for name, module in model.named_modules() if module is head):
            ties = {first: [other for other in others if other != name] for first, others in ties.items()}
            ties.setdefault(name, [])
    return ties


def tensor_entries(model: Any, ties: dict[str, list[str]]) -> dict[tuple[str, ...], list[Numbers]]:
    """Returns the lines of each kind of saved tensor, and the numbers in the names of its members."""
    shapes = names.shapes_in_memory(model)
    followers = {name: shapes[name] for group in ties.values() for name in group}
    saved_followers = names.saved_tensors(model, followers).items()
    saved_name = {blocks[0].source: name for name, (_, blocks) in saved_followers if len(blocks) == 1}
    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    may_be_missing = [re.compile(pattern) for pattern in model._keys_to_ignore_on_load_missing or ()]
    unsaved = set(model._keys_to_ignore_on_save or ())
    optional = {name for name in ties if name in unsaved or any(it.search(name) for it in may_be_missing)}

    entries: dict[tuple[str, ...], list[Numbers]] = {}
    for name, (shape, blocks) in names.saved_tensors(model, {name: shapes[name] for name in ties}).items():
        numbers = tuple(int(number) for number in NUMBER.findall(name))
        sources = list(dict.fromkeys(block.source for block in blocks))
        lines = [f"name = {toml(with_variables(name, numbers))}", f"shape = {list(shape)}"]
        if sources and sources[0] in buffers:
            lines.append("buffer = true")
        if sources and sources[0] in optional:
            lines.append("optional = true")
        if len(blocks) == 1 and ties[sources[0]]:
            tied = [with_variables(saved_name.get(other, other), numbers) for other in ties[sources[0]]]
            lines.append(f"tied = {toml(tied)}")
        copies = [block._replace(source=other) for block in blocks for other in ties[block.source]]
        places = [place_in_memory(block, shape, shapes[block.source], numbers) for block in blocks + copies]
        lines.append(f"in_memory = [{', '.join(places)}]")
        entries.setdefault(tuple(lines), []).append(numbers)
    return entries


def place_in_memory(block: Block, saved: Numbers, in_memory: Numbers, numbers: Numbers) -> str:
    """Returns a block as an inline table, without the fields that have their default."""
    fields: dict[str, Any] = {"name": with_variables(block.source, numbers)}
    if in_memory != saved:
        fields["shape"] = in_memory
    if block.extent != saved:
        fields.update(offset=block.offset, extent=block.extent)
    at: list[Any] = list(block.at)
    # The number of an expert is its index in the stack of all experts.
    if len(in_memory) > len(saved) and numbers and at[0] == numbers[-1]:
        at[0] = VARIABLES[len(numbers) - 1]
    if any(at):
        fields["at"] = at
    if block.axes != tuple(range(len(saved))):
        fields["axes"] = block.axes
    if any(step != 1 for step in block.steps):
        fields["steps"] = block.steps
    return "{ " + ", ".join(f"{name} = {toml(value)}" for name, value in fields.items()) + " }"


def with_variables(name: str, numbers: Numbers) -> str:
    """Replaces the first number in a name by `{i}` if it is the first of `numbers`, the second by `{j}`."""
    pending = list(zip(VARIABLES, numbers))

    def replacement(match: re.Match[str]) -> str:
        variable, number = pending.pop(0) if pending else ("", -1)
        return f"{{{variable}}}" if int(match[0]) == number else match[0]

    return NUMBER.sub(replacement, name)


def as_products(members: list[Numbers]) -> list[tuple[Numbers, ...]]:
    """Splits tuples of numbers into groups that each hold every combination of some values."""
    if not members[0]:
        return [()]
    rests: dict[int, list[Numbers]] = {}
    for first, *rest in sorted(members):
        rests.setdefault(first, []).append(tuple(rest))
    firsts: dict[tuple[Numbers, ...], list[int]] = {}
    for first, own in rests.items():
        for product in as_products(own):
            firsts.setdefault(product, []).append(first)
    return [(tuple(values), *product) for product, values in firsts.items()]


def as_ranges(values: Numbers) -> str:
    """Spells ascending numbers with their runs joined, as in `0,2-5`."""
    runs: list[list[int]] = []
    for value in values:
        if runs and runs[-1][1] + 1 == value:
            runs[-1][1] = value
        else:
            runs.append([value, value])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def toml(value: Any) -> str:
    """Spells a string or a list, for which JSON is TOML too. A literal string needs no escapes."""
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)
