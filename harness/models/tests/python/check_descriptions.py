"""Holds what the built-in descriptions claim to what transformers builds, saves and runs.

Usage: check_descriptions.py CLAIMS.json
"""

import dataclasses
import json
import sys
from itertools import zip_longest
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, PreTrainedConfig
from transformers.core_model_loading import revert_weight_conversion

# These fields do not bear on what a model computes, so descriptions leave their defaults out.
BOOKKEEPING = {
    "initializer_range",
    "use_cache",
    "output_router_logits",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
}
BOOKKEEPING |= {field.name for field in dataclasses.fields(PreTrainedConfig)}


def wrong_defaults(claimed, config):
    """A default must be the one that the class declares, or for a derived field the one that it works out."""
    declared = {
        field.name: field.default for field in dataclasses.fields(config) if field.name not in BOOKKEEPING
    }
    for name, default in declared.items():
        settled = getattr(config, name)
        value = claimed.get(config.attribute_map.get(name, name), claimed.get(name, "absent"))
        if isinstance(settled, PreTrainedConfig):
            yield from wrong_defaults(value, settled)
            continue
        if name == "layer_types" and value:
            value = (value * len(settled))[: len(settled)]
        text = json.dumps(value, sort_keys=True).replace('{"__float__": "Infinity"}', "Infinity")
        if text not in [json.dumps(it, sort_keys=True) for it in (default, settled)]:
            yield f"the default of {name} is {default}, not {value}"


def wrong_tensors(form, claimed, state):
    found = {name: list(tensor.shape) for name, tensor in state.items()}
    for name in sorted(claimed.keys() | found.keys()):
        if claimed.get(name) != found.get(name):
            yield f"{form} {name} is {found.get(name)}, not {claimed.get(name)}"


def faults(claim):
    config = AutoConfig.for_model(**PreTrainedConfig._decode_special_floats(claim["config"]))
    yield from wrong_defaults(claim["defaults"], type(config)())
    model = getattr(transformers, claim["class"])(config).eval()
    state = {
        name: tensor for name, tensor in model.state_dict().items() if name not in model.all_tied_weights_keys
    }
    yield from wrong_tensors("in memory", claim["in_memory"], state)
    yield from wrong_tensors("saved", claim["saved"], revert_weight_conversion(model, state))
    buffers = sum(name in state for name, _ in model.named_buffers())
    if buffers != claim["buffers"]:
        yield f"it has {buffers} buffers, not {claim['buffers']}"
    decayed = transformers.Trainer.get_decay_parameter_names(None, model)
    parameters = [[name, name in decayed] for name, _ in model.named_parameters()]
    for real, claimed in zip_longest(parameters, claim["parameters"]):
        if real != claimed:
            yield f"the next parameter and its weight decay are {real}, not {claimed}"
            break
    with torch.no_grad():
        model(input_ids=torch.tensor([[7, 8, 9]]), use_cache=False)


def main():
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    claims = json.loads(Path(sys.argv[1]).read_text())
    failed = 0
    for number, claim in enumerate(claims):
        found = []
        try:
            found.extend(faults(claim))
        except Exception as error:
            found.append(repr(error))
        failed += bool(found)
        for fault in found[:4]:
            print(f"config {number}, {claim['config']['model_type']}: {fault}")
    print(f"{len(claims) - failed} of {len(claims)} configs are as described")
    sys.exit(1 if failed or not claims else 0)


if __name__ == "__main__":
    main()
