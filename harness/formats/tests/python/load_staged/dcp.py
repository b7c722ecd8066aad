import tempfile

import torch
from load_staged.common import assert_same, oracles
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def load(folder):
    with tempfile.NamedTemporaryFile() as merged:
        dcp_to_torch_save(folder, merged.name)
        return torch.load(merged.name, weights_only=False)


def check(case):
    state = load(case["folders"][0])
    for key in case["nest"].split(".") if case["nest"] else []:
        assert list(state) == [key]
        state = state[key]
    assert_same(state, oracles(case))
