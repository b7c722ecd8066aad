"""Builds the model of a config without allocating its weights."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

VERSION = f"transformers {transformers.__version__}"

# The tables that give a class to a config that names none, in the order of preference.
CLASS_TABLES = (
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_MAPPING_NAMES",
)


class NotDescribed(Exception):
    """Transformers gives no model for the config. `outcome` tells the binary which kind of reason it is."""

    def __init__(self, outcome: str, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome


@contextlib.contextmanager
def as_refusals() -> Iterator[None]:
    """Turns an error that `from_pretrained` would raise too into the reason for having no description."""
    try:
        yield
    except (NotDescribed, MemoryError):
        raise
    except (ImportError, OSError) as error:
        # A model may need another package, or a backbone's config from the hub. The config is not at fault.
        raise NotDescribed(
            "unavailable", f"{VERSION} cannot build it here: {first_sentence(error)}"
        ) from error
    except Exception as error:
        reason = f"{VERSION} raises {type(error).__name__}: {' '.join(str(error).split())}"
        raise NotDescribed("rejected", reason) from error


def first_sentence(error: Exception) -> str:
    return " ".join(str(error).split()).split(". ")[0]


def with_plain_floats(fields: dict[str, Any]) -> Any:
    return float(fields["__float__"]) if list(fields) == ["__float__"] else fields


class ModelSource:
    """The fields of a `config.json`, and the folder of the model's own code if the user trusts that."""

    def __init__(self, fields: dict[str, Any], code_folder: str | None) -> None:
        # Only transformers 5 reads an infinite number that is spelled as an object.
        self.fields: dict[str, Any] = json.loads(json.dumps(fields), object_hook=with_plain_floats)
        self.code_folder = code_folder if self.fields.get("auto_map") else None

    def with_fields(self, fields: dict[str, Any]) -> ModelSource:
        return ModelSource(fields, self.code_folder)

    def config(self) -> Any:
        """Reads the fields as `from_pretrained` does, through a file."""
        model_type = self.fields.get("model_type")
        if self.code_folder is not None and "AutoConfig" in self.fields["auto_map"]:
            config_class = self.own_class("AutoConfig")
        elif model_type in transformers.CONFIG_MAPPING:
            with as_refusals():
                config_class = transformers.CONFIG_MAPPING[model_type]
        else:
            raise self.unknown(f"the model_type {json.dumps(model_type)}")
        # A listing has the tensors before quantisation, and no attention kernel changes them.
        ignored = (
            "quantization_config",
            "attn_implementation",
            "_attn_implementation",
            "configuration_files",
        )
        with tempfile.TemporaryDirectory() as folder, as_refusals():
            with open(os.path.join(folder, "config.json"), "w", encoding="utf-8") as file:
                json.dump({name: value for name, value in self.fields.items() if name not in ignored}, file)
            return config_class.from_pretrained(folder)

    def build(self, device: str = "meta") -> Any:
        config = self.config()
        model_class = self.model_class(config)
        # Older releases have no such guard for models that compute a schedule while they are built.
        guard = getattr(getattr(transformers, "initialization", None), "meta_device_safe_creation_ops", None)
        with as_refusals(), torch.device(device), guard() if guard else contextlib.nullcontext():
            model = model_class._from_config(copy.deepcopy(config), attn_implementation="eager")
            model.tie_weights()
        return model

    def model_class(self, config: Any) -> Any:
        # FSDP2 renames the class that it wraps.
        named = [str(name).removeprefix("FSDP") for name in self.fields.get("architectures") or []]
        if self.code_folder is not None:
            own = {
                key: str(path) for key, path in self.fields["auto_map"].items() if key.startswith("AutoModel")
            }
            for key in sorted(own, key=lambda key: own[key].rsplit(".", 1)[-1] not in named):
                return self.own_class(key)
        usual = default_classes(config.model_type)
        for name in named or usual:
            with as_refusals():
                found = getattr(transformers, name, None)
            expected = getattr(found, "config_class", None)
            if found is not None and (name in usual or expected is None or isinstance(config, expected)):
                return found
        raise self.unknown(f"the class {named[0]} for this config" if named else "a class for this config")

    def own_class(self, key: str) -> Any:
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        with as_refusals():
            return get_class_from_dynamic_module(self.fields["auto_map"][key], self.code_folder)

    def unknown(self, what: str) -> NotDescribed:
        outcome = "needs_own_code" if self.fields.get("auto_map") and not self.code_folder else "unknown"
        return NotDescribed(outcome, f"{VERSION} does not have {what}")


def default_classes(model_type: str) -> list[str]:
    entries = [getattr(modeling_auto, table, {}).get(model_type, ()) for table in CLASS_TABLES]
    return [name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)]
