import itertools
import random

import pytest

from jobs import int32, make_job, output_of, piece, values_of, view
from reshardcheck import Tensor, Unsupported
from reshardcheck._tensor import DTYPES, byte_count

POISON = values_of(Tensor("int32", (), b"\xcd" * 4))[0]


def written(folder, record, data):
    job = make_job(folder, [], [record])
    job.targets[0].write(data)
    job._save()
    return output_of(job)


def awkward_bits(dtype, shape):
    """Random, after a signalling NaN of each float type, which a copy as numbers would change."""
    nans = bytes.fromhex("010000000000f07f0100807f817f017c")
    size = byte_count(dtype, shape)
    return Tensor(dtype, shape, (nans + random.Random(0).randbytes(size))[:size])


def test_target_padding_comes_out_zero(tmp_path):
    output = written(tmp_path, piece([2], before=[1], after=[2]), int32([2], [7, 8]))
    assert values_of(output) == [0, 7, 8, 0, 0]


def test_boxes_that_are_not_written_stay_poisoned(tmp_path):
    first = piece([4], [0], [2], view=view([6], 0, [2]))
    second = piece([4], [2], [2], view=view([6], 1, [2]))
    job = make_job(tmp_path, [], [first, second, piece([1], key="other")])
    assert values_of(job.targets[0].payload_buffer()) == [POISON] * 4 + [0, 0]
    buffer = job.targets[0].buffer()
    buffer.data[:4] = int32([], [5]).data
    job.targets[0].write(buffer)
    job._save()
    assert values_of(output_of(job)) == [5, POISON, POISON, POISON, 0, 0]
    assert values_of(output_of(job, key="other")) == [POISON]


def test_a_payload_is_written_as_given_even_with_dirty_padding(tmp_path):
    job = make_job(tmp_path, [], [piece([1], after=[1])])
    job.targets[0].write_payload(int32([2], [1, 9]))
    job._save()
    assert values_of(output_of(job)) == [1, 9]


def test_a_file_that_nothing_was_written_to_is_left_to_the_backend(tmp_path):
    job = make_job(tmp_path, [], [piece([1]), piece([1], rank=1)])
    (job.output / "rank-1.safetensors").write_text("mine")
    job.targets[0].write(bytes(4))
    job._save()
    assert (job.output / "rank-1.safetensors").read_text() == "mine"


def test_write_takes_a_copy(tmp_path):
    job = make_job(tmp_path, [], [piece([1])])
    reused = int32([1], [1])
    job.targets[0].write(reused)
    reused.data[0] = 2
    job._save()
    assert values_of(output_of(job)) == [1]


@pytest.mark.parametrize("wrong", [int32([1, 2], [1, 2]), Tensor("float32", (2,), bytes(8))])
def test_a_wrong_shape_or_dtype_reaches_the_judge_unrepaired(tmp_path, wrong):
    assert written(tmp_path, piece([2], after=[1]), wrong) == wrong


def test_data_that_is_no_tensor_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="takes 8 bytes, not 7"):
        written(tmp_path, piece([2]), bytes(7))
    with pytest.raises(TypeError, match="cannot write a list"):
        written(tmp_path, piece([2]), [1, 2])


def test_an_absurd_target_is_not_allocated(tmp_path):
    [target] = make_job(tmp_path, [], [piece([2**32, 2**32])]).targets
    with pytest.raises(Unsupported):
        target.buffer()


# Packed values lie along the last axis, which a scalar lacks.
SCALARS = [(name, ()) for name, dtype in DTYPES.items() if dtype.packing == 1]


@pytest.mark.parametrize(("dtype", "shape"), [*SCALARS, *itertools.product(DTYPES, [(0, 3), (4, 8)])])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_every_bit_survives_a_library(tmp_path, library, dtype, shape):
    pytest.importorskip(library)
    tensor = awkward_bits(dtype, shape)
    assert written(tmp_path, piece(shape, dtype=dtype), getattr(tensor, library)()) == tensor


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_strided_array_is_written_in_row_major_order(tmp_path, library, dtype):
    pytest.importorskip(library)
    tensor = awkward_bits(dtype, (2, 3))
    size = tensor.item_size
    transposed = b"".join(tensor.data[index * size :][:size] for index in (0, 3, 1, 4, 2, 5))
    assert written(tmp_path, piece([3, 2], dtype=dtype), getattr(tensor, library)().T).data == transposed


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_arrays_share_a_tensors_memory(library):
    pytest.importorskip(library)
    tensor = int32([2], [1, 2])
    getattr(tensor, library)()[1] = 5
    assert values_of(tensor) == [1, 5]


def test_lazy_and_broadcast_torch_tensors_are_resolved(tmp_path):
    torch = pytest.importorskip("torch")
    lazy = torch.tensor([1 + 2j], requires_grad=True).conj().expand(2)
    assert written(tmp_path, piece([2], dtype="complex64"), lazy).torch().tolist() == [1 - 2j, 1 - 2j]


def test_numpy_byte_order_and_ml_dtypes(tmp_path):
    numpy, ml_dtypes = pytest.importorskip("numpy"), pytest.importorskip("ml_dtypes")
    assert values_of(written(tmp_path, piece([2]), numpy.array([1, 2], ">i4"))) == [1, 2]
    one = numpy.array(1, ml_dtypes.bfloat16)
    assert written(tmp_path, piece([], dtype="bfloat16"), one) == Tensor("bfloat16", (), b"\x80\x3f")


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_safetensors_library_reads_the_output(tmp_path, dtype):
    safetensors = pytest.importorskip("safetensors")
    job, tensor = make_job(tmp_path, [], [piece([4], dtype=dtype, key="é😀")]), awkward_bits(dtype, (4,))
    job.targets[0].write(tensor)
    job._save()
    [(key, read)] = safetensors.deserialize((job.output / "rank-0.safetensors").read_bytes())
    values = 8 if dtype == "float4_e2m1fn_x2" else 4
    assert (key, read["shape"], read["data"]) == ("é😀", [values], tensor.data)


def test_packed_values_and_metadata_are_as_torch_saves_and_loads_them(tmp_path):
    pytest.importorskip("torch")
    library = pytest.importorskip("safetensors.torch")
    tensor = awkward_bits("float4_e2m1fn_x2", (2, 3))
    record = piece([2, 3], dtype=tensor.dtype)
    job = make_job(tmp_path, [(record, tensor)], [record])
    theirs = job.source / "rank-0.safetensors"
    library.save_file({"w": tensor.torch()}, theirs, metadata={"format": "pt"})
    job.targets[0].write(job.fragments[0].read())
    job._save()
    assert output_of(job) == tensor
    assert (job.output / "rank-0.safetensors").read_bytes() == theirs.read_bytes()
