import tempfile

import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from load_staged.common import assert_same, oracles


def load(folder):
    with tempfile.NamedTemporaryFile() as merged:
        dcp_to_torch_save(folder, merged.name)
        return torch.load(merged.name, weights_only=False)


def check(case):
    nested, plain = map(load, case["folders"])
    for key in case["nest"].split("."):
        assert list(nested) == [key]
        nested = nested[key]
    assert_same(nested, oracles(case))
    assert_same(plain, oracles(case))
