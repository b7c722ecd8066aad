"""Savers for the variants that current releases of the training stacks write."""

import glob
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

Tensors = dict[str, torch.Tensor]


class CpuForCuda(torch.overrides.TorchFunctionMode):
    """Stands in for a GPU, by making on the CPU each tensor that is asked for on one."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: "cpu" if name == "device" else value for name, value in (kwargs or {}).items()}
        return args[0] if function is torch.Tensor.cuda else function(*args, **kwargs)


def tiny_llama(**changes: Any) -> Any:
    """A model with biases and a tied head. Every weight is random, so that no two are equal."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "vocab_size": 6}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    flags = {"attention_bias": True, "tie_word_embeddings": True, "max_position_embeddings": 16}
    model = LlamaForCausalLM(LlamaConfig(**sizes | heads | flags | changes))
    torch.manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    return model


def copy_of(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def torch_before_zip() -> Tensors:
    shared = torch.arange(12.0).reshape(3, 4)
    tensors = {"whole": shared, "view": shared[1:, ::2], "half": shared.bfloat16(), "count": torch.tensor(3)}
    os.mkdir("checkpoint")
    torch.save(tensors, "checkpoint/model.pt", _use_new_zipfile_serialization=False)
    return tensors


def deepspeed_without_zero(**config: object) -> Tensors:
    import deepspeed
    import zero_training

    zero_training.avoid_compiling()
    model = tiny_llama(tie_word_embeddings=False)
    whole = copy_of(model.state_dict())
    optimizer = torch.optim.AdamW(model.parameters())
    config["train_micro_batch_size_per_gpu"] = 1
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.save_checkpoint("checkpoint")
    if dist.get_rank() == 0:
        for script in glob.glob("checkpoint/*.py"):
            os.remove(script)
    return whole


def torchtitan_ranks() -> Tensors:
    """Saves with the library behind torchtitan's TorchCheckpointingManager, set up as it sets it up."""
    from torch_checkpointing.checkpoint_manager import CheckpointManager
    from torch_checkpointing.config import SyncCheckpointSaverConfig
    from torch_checkpointing.default_resharder import DefaultResharder
    from torch_checkpointing.schema import ItemSpec
    from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig

    model = torch.nn.Sequential(torch.nn.Linear(3, 5))
    whole = copy_of(model.state_dict())
    fully_shard(model)
    items = {"model": ItemSpec(requires_copy=True, resharder=DefaultResharder(), required=False)}
    config = CheckpointManager.Config(
        items=items,
        default=ItemSpec(requires_copy=False),
        save=SyncCheckpointSaverConfig(),
        storage_config=LocalFileSystemStorageConfig(use_direct_io=False),
    )
    manager = config.build()
    state = {"model": model.state_dict(), "train_state": {"step": 10}}
    with CpuForCuda():
        manager.save("checkpoint/step-10", state)
    manager.close()
    return whole


def weights_named_by_config() -> Tensors:
    """Returns what from_pretrained loads from a folder that holds two models."""
    later = tiny_llama(tie_word_embeddings=False)
    later.save_pretrained("later")
    earlier = type(later)(later.config)
    earlier.save_pretrained("checkpoint")
    os.rename("later/model.safetensors", "checkpoint/tuned.safetensors")
    shutil.rmtree("later")
    config = Path("checkpoint/config.json")
    config.write_text(config.read_text().replace("{", '{"transformers_weights": "tuned.safetensors",', 1))
    return copy_of(type(later).from_pretrained("checkpoint").state_dict())
