import itertools
import json
import os
import random

import pytest

from jobs import int32, make_job, piece, two_halves, values_of, view
from reshardcheck import Arrangement, Job, Model, Rejected, Unreadable, Unsupported


def only_fragment(folder, record, payload):
    [fragment] = make_job(folder, [(record, payload)], []).fragments
    return fragment


def detail_of(action):
    with pytest.raises(Unreadable) as raised:
        action()
    assert not isinstance(raised.value, Rejected)
    return raised.value.detail


def test_fields_are_typed(tmp_path):
    job = two_halves(tmp_path)
    second = job.fragments[1]
    assert (second.rank, second.element_offset, second.slices) == (1, (2,), (slice(2, 4),))
    assert (second.payload_shape, second.payload_offset, second.payload_strides) == ((2,), 0, (1,))
    assert second.record == job.json["fragments"][1]
    assert (job.world_size, job.target_world_size, job.layout, job.target_layout) == (2, 1, None, None)


def test_the_model_comes_from_the_job_or_from_the_request(tmp_path):
    fields = {
        "config": {"model_type": "llama"},
        "source": {"convention": "megatron", "tp": 2, "vpp": 3},
        "target": {"convention": "hf"},
    }
    model = Model({"model_type": "llama"}, Arrangement("megatron", tp=2, vpp=3), Arrangement("hf"))
    assert make_job(tmp_path, [], [], model=fields).model == model
    assert Job(tmp_path, tmp_path, model=fields).model == model
    assert two_halves(tmp_path).model is None
    assert Job(tmp_path, tmp_path).model is None


@pytest.mark.parametrize("strides", [[40, 1], [50, 1], [1, 40], [0, 1], [1, 0], [0, 0]])
def test_long_rows_agree_with_the_formula(tmp_path, strides):
    record = piece([35, 40], view=view([2000], 7, strides))
    region = only_fragment(tmp_path, record, int32([2000], range(2000))).read()
    assert values_of(region) == [7 + i * strides[0] + j * strides[1] for i in range(35) for j in range(40)]


def test_without_a_rank_coordinate_the_rank_follows_the_file(tmp_path):
    stored = [(piece([1], rank=rank, topology_coordinates=[]), int32([1], [0])) for rank in (5, 3)]
    assert [fragment.rank for fragment in make_job(tmp_path, stored, []).fragments] == [1, 0]


def test_padding_is_left_out_of_the_box_and_kept_in_the_payload(tmp_path):
    fragment = only_fragment(tmp_path, piece([2, 2], before=[1, 0], after=[0, 1]), int32([3, 3], range(9)))
    assert fragment.read() == int32([2, 2], [3, 4, 6, 7])
    assert fragment.read_payload() == int32([3, 3], range(9))


def test_random_views_agree_with_the_formula(tmp_path):
    chance = random.Random(0)
    for _ in range(300):
        axes = range(chance.randrange(4))
        extent, before = ([chance.randrange(limit) for _ in axes] for limit in (4, 2))
        strides, offset = [chance.choice([0, 1, 2, 3, 6, 9]) for _ in axes], chance.randrange(3)
        record = piece(extent, before=before, view=view([10, 10], offset, strides))
        box = only_fragment(tmp_path, record, int32([10, 10], range(100))).read()
        indices = itertools.product(*(range(start, start + size) for start, size in zip(before, extent)))
        assert values_of(box) == [offset + sum(i * s for i, s in zip(index, strides)) for index in indices]
        assert box.shape == tuple(extent)


def test_an_empty_box_with_a_huge_axis_costs_nothing(tmp_path):
    assert only_fragment(tmp_path, piece([2**60, 0]), int32([2**60, 0], [])).read().shape == (2**60, 0)


def test_an_absurd_broadcast_is_not_allocated(tmp_path):
    fragment = only_fragment(tmp_path, piece([2**40], view=view([1], 0, [0])), int32([1], [5]))
    with pytest.raises(Unsupported, match="far more than the source holds"):
        fragment.read()


def replace_with(make):
    def damage(path):
        path.rename(path.with_name("moved"))
        make(path)

    return damage


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("detail", "damage"),
    [
        ("missing_shard", os.unlink),
        ("source_special_file", replace_with(os.mkfifo)),
        ("source_special_file", replace_with(os.mkdir)),
        ("source_symlink", replace_with(lambda path: path.symlink_to("moved"))),
        ("truncated_shard", rewrite(lambda data: data[:-1])),
        ("truncated_shard", rewrite(lambda data: data[:20])),
        ("truncated_shard", rewrite(lambda data: b"")),
        ("shard_malformed", rewrite(lambda data: data + b"\0")),
        ("shard_malformed", rewrite(lambda data: b"\xff" * 8 + data[8:])),
        ("shard_malformed", rewrite(lambda data: data.replace(b"{", b"[", 1))),
        ("shard_malformed", rewrite(lambda data: data.replace(b"[2]", b"[9]"))),
        ("payload_key_missing", rewrite(lambda data: data.replace(b'"w"', b'"x"'))),
    ],
)
def test_a_damaged_file_is_unreadable_and_its_neighbour_is_not(tmp_path, detail, damage):
    job = two_halves(tmp_path)
    damage(job.source / "rank-1.safetensors")
    assert detail_of(job.fragments[1].read) == detail_of(job.fragments[1].read_payload) == detail
    assert values_of(job.fragments[0].read()) == [1, 2]


@pytest.mark.parametrize(
    ("detail", "record"),
    [
        ("payload_shape_mismatch", piece([1, 2])),
        ("payload_dtype_mismatch", piece([2], dtype="float32")),
        ("view_out_of_bounds", piece([2], view=view([2], 1, [1]))),
        ("padding_shape_mismatch", piece([3], local_shape=[2])),
    ],
)
def test_a_payload_that_contradicts_its_record_can_still_be_read_raw(tmp_path, detail, record):
    fragment = only_fragment(tmp_path, record, int32([2], [1, 2]))
    assert detail_of(fragment.read) == detail
    assert fragment.read_payload() == int32([2], [1, 2])


def test_a_file_outside_the_source_is_not_opened(tmp_path):
    job = two_halves(tmp_path)
    job.json["fragments"][0]["payload_file"] = "../source/rank-0.safetensors"
    assert detail_of(job.fragments[0].read) == "path_traversal"


@pytest.mark.parametrize(
    ("detail", "fields"),
    [
        ("integer_type_invalid", {"element_offset": [0.0]}),
        ("integer_type_invalid", {"element_offset": [False]}),
        ("negative_integer", {"element_offset": [-1]}),
        ("dimension_mismatch", {"element_offset": [0, 0]}),
        ("dtype_unsupported", {"dtype": "complex128"}),
        ("identifier_invalid", {"tie_group_id": 7}),
        ("topology_coordinate_invalid", {"topology_coordinates": [["rank"]]}),
        ("manifest_malformed", {"padding": None}),
    ],
)
def test_a_record_without_a_type_is_unreadable_but_its_json_is_there(tmp_path, detail, fields):
    record = {**piece([1]), **fields}
    job = make_job(tmp_path, [(record, int32([1], [0]))], [])
    assert detail_of(lambda: job.fragments) == detail
    assert json.dumps(job.json["fragments"]) == json.dumps([record])


@pytest.mark.parametrize(
    ("detail", "text"),
    [
        ("manifest_malformed", '{"fragments": ['),
        ("manifest_malformed", '{"a": 1, "a": 1}'),
        ("resource_manifest_bomb", "[" * 200_000),
    ],
    ids=["cut", "repeated-key", "deep"],
)
def test_json_that_python_cannot_hold_is_unreadable(tmp_path, detail, text):
    job = two_halves(tmp_path)
    (job.source / "job.json").write_text(text)
    assert detail_of(lambda: job.json) == detail


def test_the_kit_does_not_validate(tmp_path):
    record = piece([2], [7], [2], fragment_digest="wrong", role="neither")
    assert values_of(only_fragment(tmp_path, record, int32([2], [1, 2])).read()) == [1, 2]
