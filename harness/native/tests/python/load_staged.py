"""Loads staged checkpoints with the real libraries, and saves what they give beside each as FOLDER.pt.

An exception goes to FOLDER.error instead.
Standard input has one line for each: the format, a space, and the folder.
"""

import os
import sys
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1")

import torch
import torch.distributed.checkpoint as dcp
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def load_sharded_safetensors(folder: str) -> dict[str, torch.Tensor]:
    reader = dcp.HuggingFaceStorageReader(folder)
    entries = reader.read_metadata().state_dict_metadata
    state = {name: torch.zeros(entry.size, dtype=entry.properties.dtype) for name, entry in entries.items()}
    dcp.load(state, storage_reader=reader, no_dist=True)
    return state


def convert(kind: str, folder: str) -> None:
    if kind == "Dcp":
        dcp_to_torch_save(folder, f"{folder}.pt")
    elif kind == "DcpSafetensors":
        torch.save(load_sharded_safetensors(folder), f"{folder}.pt")
    else:
        torch.save(get_fp32_state_dict_from_zero_checkpoint(folder), f"{folder}.pt")


for line in sys.stdin:
    kind, folder = line.rstrip("\n").split(" ", 1)
    try:
        convert(kind, folder)
    except (Exception, dcp.CheckpointException) as error:
        Path(f"{folder}.error").write_text(repr(error)[-300:])
