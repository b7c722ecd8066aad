"""Compares a model in memory from Python, and prints the time of that call alone.

Usage: python_calls.py FUNCTION FOLDER
"""

import sys
import time

import torch
from safetensors.torch import load_file

import reshardcheck
from reshardcheck.testing import assert_same_model


def state_dict_with_folder(state: dict[str, torch.Tensor], folder: str) -> None:
    assert reshardcheck.diff(state, folder, model=True).equal


def state_dict_with_stream(state: dict[str, torch.Tensor], folder: str) -> None:
    assert_same_model(state, iter(state.items()), config=f"{folder}/config.json")


if __name__ == "__main__":
    mapped = load_file(f"{sys.argv[2]}/model.safetensors")
    state = {name: mapped.pop(name).clone() for name in list(mapped)}
    started = time.perf_counter()
    globals()[sys.argv[1]](state, sys.argv[2])
    print(time.perf_counter() - started)
