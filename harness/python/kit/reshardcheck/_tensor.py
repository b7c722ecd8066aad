"""Holds tensors as bytes, and converts them to and from NumPy and torch without changing a bit."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._errors import Unsupported


class Dtype(NamedTuple):
    size: int
    safetensors: str
    in_numpy: bool = True
    # The number of values in one element. A safetensors header counts values, where a job counts elements.
    packing: int = 1


DTYPES = {
    "bool": Dtype(1, "BOOL"),
    "uint8": Dtype(1, "U8"),
    "uint16": Dtype(2, "U16"),
    "uint32": Dtype(4, "U32"),
    "uint64": Dtype(8, "U64"),
    "int8": Dtype(1, "I8"),
    "int16": Dtype(2, "I16"),
    "int32": Dtype(4, "I32"),
    "int64": Dtype(8, "I64"),
    "float16": Dtype(2, "F16"),
    "float32": Dtype(4, "F32"),
    "float64": Dtype(8, "F64"),
    "complex64": Dtype(8, "C64"),
    "bfloat16": Dtype(2, "BF16", in_numpy=False),
    "float8_e4m3fn": Dtype(1, "F8_E4M3", in_numpy=False),
    "float8_e5m2": Dtype(1, "F8_E5M2", in_numpy=False),
    "float8_e8m0fnu": Dtype(1, "F8_E8M0", in_numpy=False),
    "float8_e4m3fnuz": Dtype(1, "F8_E4M3FNUZ", in_numpy=False),
    "float8_e5m2fnuz": Dtype(1, "F8_E5M2FNUZ", in_numpy=False),
    "float4_e2m1fn_x2": Dtype(1, "F4", in_numpy=False, packing=2),
}


def byte_count(dtype: str, shape: tuple[int, ...]) -> int:
    if dtype not in DTYPES:
        raise ValueError(f"the format has no dtype {dtype!r}")
    return math.prod(shape) * DTYPES[dtype].size


def numpy_name(dtype: str) -> str:
    return dtype if DTYPES[dtype].in_numpy else f"uint{8 * DTYPES[dtype].size}"


@dataclass(frozen=True)
class Tensor:
    """A tensor's row-major, little-endian bytes. Equality compares bits."""

    dtype: str
    shape: tuple[int, ...]
    data: bytearray = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if not isinstance(self.data, bytearray):
            object.__setattr__(self, "data", bytearray(self.data))
        needed = byte_count(self.dtype, self.shape)
        if len(self.data) != needed:
            raise ValueError(f"{self.dtype} {list(self.shape)} takes {needed} bytes, not {len(self.data)}")

    @property
    def item_size(self) -> int:
        return DTYPES[self.dtype].size

    def numpy(self) -> Any:
        """Returns an array on the same memory. bfloat16, fp8 and fp4 come as unsigned integers."""
        import numpy

        dtype = numpy.dtype(numpy_name(self.dtype)).newbyteorder("<")
        return numpy.frombuffer(self.data, dtype).reshape(self.shape)

    def torch(self) -> Any:
        """Returns a CPU tensor on the same memory."""
        import torch

        dtype = getattr(torch, self.dtype, None)
        if dtype is None:
            raise Unsupported(f"torch {torch.__version__} has no {self.dtype}")
        if not self.data:
            return torch.empty(self.shape, dtype=dtype)
        return torch.frombuffer(self.data, dtype=dtype).reshape(self.shape)


def snapshot(value: Any, dtype: str, shape: tuple[int, ...]) -> Tensor:
    """Copies what a backend wrote. `dtype` and `shape` only label data that has none of its own."""
    if isinstance(value, Tensor):
        return Tensor(value.dtype, value.shape, bytearray(value.data))
    if isinstance(value, (bytes, bytearray, memoryview)):
        return Tensor(dtype, shape, bytearray(value))
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return _from_torch(value)
    if hasattr(value, "__array__"):
        return _from_numpy(value, dtype)
    raise TypeError(f"cannot write a {type(value).__name__}: give a Tensor, an array or bytes")


def _from_torch(value: Any) -> Tensor:
    import torch

    dtype, shape = str(value.dtype).removeprefix("torch."), tuple(value.shape)
    tensor = Tensor(dtype, shape, bytearray(byte_count(dtype, shape)))
    if tensor.data:
        # It is copied as integers: a float copy may quiet a NaN, and a bool copy turns 0xCD into True.
        bits = getattr(torch, f"int{8 * tensor.item_size}")
        tensor.torch().view(bits).copy_(value.detach().resolve_conj().resolve_neg().view(bits))
    return tensor


def _from_numpy(value: Any, wanted: str) -> Tensor:
    import numpy

    array = numpy.asarray(value)
    if array.dtype.byteorder == ">":
        array = array.byteswap()
    dtype = wanted if array.dtype.name == numpy_name(wanted) else array.dtype.name
    return Tensor(dtype, array.shape, bytearray(array.tobytes()))
