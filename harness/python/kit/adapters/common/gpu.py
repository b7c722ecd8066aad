"""What Megatron expects of a GPU and its compiler."""

import torch


def stand_in_for_gpu() -> None:
    """To be called before Megatron is imported. None of these changes a tensor of the checkpoint."""
    torch.jit.script = lambda function, *_, **__: function
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.Stream = lambda: None
    torch.Tensor.cuda = lambda tensor: tensor
