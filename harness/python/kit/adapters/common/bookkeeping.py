"""Finds faults in what only this format records: digests, roles, replica counts, ties and the like.

Translation drops those fields, so a library would be handed a sound checkpoint and then be blamed for
accepting it. Such a job is unsupported. Nothing here looks at what a library is given.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from reshardcheck import Fragment, Job, Unreadable, Unsupported

from .boxes import group_by

_MAX_AXES = 32
_MAX_INTEGER = 2**63 - 1
_MAX_NAME_BYTES = 4096
_NAMES = ("fragment_id", "logical_tensor_id", "fqn", "component_id", "shard_file_id", "shard_digest_ref")
_OPTIONAL_NAMES = ("tie_group_id", "shared_storage_id")
_SAME_IN_REPLICAS = ("component_id", "role", "local_shape", "padding", "partition_axes", "shared_storage_id")


def require_sound_bookkeeping(job: Job) -> None:
    for fault in _faults(job):
        raise Unsupported(f"the damage is in {fault}, which the library is never given")


def _faults(job: Job) -> Iterator[str]:
    """Lazy, so that each check can count on the ones before it."""
    if job.json.get("schema_id") != "reshardcheck.job" or not str(job.json.get("schema_version")).startswith(
        "1."
    ):
        yield "the schema of job.json"
    if not job.fragments or len({f.fragment_id for f in job.fragments}) != len(job.fragments):
        yield "the list of fragments"
    for fragment in job.fragments:
        yield from _record_faults(fragment)
    if {path.name for path in job.source.glob("*.safetensors")} - {f.payload_file for f in job.fragments}:
        yield "a file that no fragment names"
    yield from _digest_faults(job)
    for fragments in group_by(job.fragments, lambda f: f.logical_tensor_id).values():
        if len({(f.record["fqn"], f.tie_group_id) for f in fragments}) > 1:
            yield "a tensor's name or tie group"
    yield from _replica_faults(job)
    yield from _tie_faults(job)
    if job.json.get("manifest_digest") != _manifest_digest(job):
        yield "the manifest digest"


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value.encode(errors="surrogatepass")) <= _MAX_NAME_BYTES


def _record_faults(fragment: Fragment) -> Iterator[str]:
    record = fragment.record
    optional = [fragment.replica_group_id, *(record.get(field) for field in _OPTIONAL_NAMES)]
    names = [*(record.get(field) for field in _NAMES), *(name for name in optional if name is not None)]
    if not all(map(_is_name, names)) or not all(
        field in record for field in (*_OPTIONAL_NAMES, "fragment_digest")
    ):
        yield "an identifier"
    if not isinstance(record.get("evidence_refs"), list) or not all(map(_is_name, record["evidence_refs"])):
        yield "an evidence reference"
    if record.get("role") not in ("parameter", "persistent_buffer"):
        yield "a role"
    coordinates = fragment.topology_coordinates
    if len(coordinates) != len(record["topology_coordinates"]) or not all(map(_is_name, coordinates)):
        yield "a topology coordinate"
    axes, cut_axes = range(len(fragment.global_shape)), record.get("partition_axes")
    if not isinstance(cut_axes, list) or len(cut_axes) != len(
        {a for a in cut_axes if type(a) is int and a in axes}
    ):
        yield "the list of partition axes"
    sizes = [math.prod(fragment.global_shape), math.prod(fragment.local_shape), *fragment.global_shape]
    if len(axes) > _MAX_AXES or max(*sizes, *(cut.stop for cut in fragment.slices)) > _MAX_INTEGER:
        yield "a limit of the format"
    semantics = ["producer_declared", "model_mapping_declared"]
    if fragment.local_shape == fragment.element_extent:
        semantics.append("none")
    padded = tuple(map(sum, zip(fragment.padding_before, fragment.element_extent, fragment.padding_after)))
    if record["padding"].get("semantic") not in semantics or padded != fragment.local_shape:
        yield "the declaration of padding"


def _digest(data: bytes | bytearray) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _digest_faults(job: Job) -> Iterator[str]:
    for fragment in job.fragments:
        declared = fragment.record["fragment_digest"]
        if declared is None:
            continue
        try:
            is_right = declared == _digest(fragment.read().data)
        except Unreadable:  # Damage of another kind, which the adapter may be able to carry.
            is_right = bool(re.fullmatch("sha256:[0-9a-f]{64}", str(declared)))
        if not is_right:
            yield "a fragment's digest"


def _replica_faults(job: Job) -> Iterator[str]:
    if any((f.replica_index, f.replica_count) != (0, 1) for f in job.fragments if f.replica_group_id is None):
        yield "a replica declaration"
    replicas = [f for f in job.fragments if f.replica_group_id is not None]
    groups = group_by(
        replicas, lambda f: (f.logical_tensor_id, f.replica_group_id, f.element_offset, f.element_extent)
    )
    for members in groups.values():
        count = len(members)
        if count < 2 or sorted((f.replica_index, f.replica_count) for f in members) != [
            (i, count) for i in range(count)
        ]:
            yield "a replica count"
        if any(f.record[field] != members[0].record[field] for f in members for field in _SAME_IN_REPLICAS):
            yield "the description of a replica"


def _tie_faults(job: Job) -> Iterator[str]:
    tied = [f for f in job.fragments if f.tie_group_id is not None]
    for group in group_by(tied, lambda f: f.tie_group_id).values():
        tensors = list(group_by(group, lambda f: f.logical_tensor_id).values())
        kinds = {(members[0].dtype, members[0].global_shape) for members in tensors}
        if len(tensors) < 2 or len(kinds) > 1 or _ties_differ(group):
            yield "a tie"


def _ties_differ(group: list[Fragment]) -> bool:
    """Compares tied tensors wherever their boxes meet."""
    try:
        boxes = [(fragment, fragment.read().numpy()) for fragment in group]
    except Unreadable:
        return False

    def shared_bytes(fragment: Fragment, box: Any, other: Fragment) -> bytes:
        cuts = zip(fragment.element_offset, other.slices)
        return bytes(
            box[tuple(slice(max(0, cut.start - at), max(0, cut.stop - at)) for at, cut in cuts)].tobytes()
        )

    return any(
        shared_bytes(first, first_box, second) != shared_bytes(second, second_box, first)
        for first, first_box in boxes
        for second, second_box in boxes
        if first.logical_tensor_id < second.logical_tensor_id
    )


def _manifest_digest(job: Job) -> str:
    placement = ("dtype", "global_shape", "element_offset", "element_extent", "view")
    fields = {*_NAMES, *_OPTIONAL_NAMES, *_SAME_IN_REPLICAS, *placement, "replica", "fragment_digest"}
    records = []
    for fragment in sorted(job.fragments, key=lambda f: f.fragment_id):
        record = {field: value for field, value in fragment.record.items() if field in fields}
        for field in ("topology_coordinates", "evidence_refs"):
            record[field] = sorted(fragment.record[field])
        records.append(record)
    return _digest(json.dumps(records, sort_keys=True, separators=(",", ":")).encode())
