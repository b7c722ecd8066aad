import torch
import torch.distributed.checkpoint as dcp
from load_staged.common import assert_same, oracles


def check(case):
    reader = dcp.HuggingFaceStorageReader(case["folders"][0])
    entries = reader.read_metadata().state_dict_metadata
    state = {name: torch.zeros(entry.size, dtype=entry.properties.dtype) for name, entry in entries.items()}
    dcp.load(state, storage_reader=reader, no_dist=True)
    assert_same(state, oracles(case))
