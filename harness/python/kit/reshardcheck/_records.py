"""Turns a JSON record into typed fields. Only what no type could hold is refused; nothing is validated."""

from __future__ import annotations

from typing import Any

from ._errors import Unreadable
from ._strides import row_major
from ._tensor import DTYPES


class Record:
    """A JSON object, and where in the job it is."""

    def __init__(self, value: Any, place: str) -> None:
        if not isinstance(value, dict):
            raise Unreadable(f"{place} is not an object", detail="manifest_malformed")
        self.fields: dict[str, Any] = value
        self.place = place

    def child(self, name: str) -> Record:
        return Record(self.fields.get(name), f"{self.place}.{name}")

    def children(self, name: str) -> list[Record]:
        values = self._typed(name, list, "manifest_malformed")
        return [Record(value, f"{self.place}.{name}[{index}]") for index, value in enumerate(values)]

    def text(self, name: str) -> str:
        return str(self._typed(name, str, "identifier_invalid"))

    def optional_text(self, name: str) -> str | None:
        return None if self.fields.get(name) is None else self.text(name)

    def size(self, name: str) -> int:
        value = self.fields.get(name)
        if type(value) is not int or value < 0:
            raise self._not_a_size(name, value)
        return value

    def sizes(self, name: str, axes: int | None = None) -> tuple[int, ...]:
        values = self._typed(name, list, "dimension_mismatch")
        if axes is not None and len(values) != axes:
            raise self._fault(name, f"has {len(values)} axes, not {axes}", "dimension_mismatch")
        for value in values:
            if type(value) is not int or value < 0:
                raise self._not_a_size(name, value)
        return tuple(values)

    def dtype(self) -> str:
        dtype = self.fields.get("dtype")
        if not isinstance(dtype, str) or dtype not in DTYPES:
            raise self._fault("dtype", f"is {dtype!r}", "dtype_unsupported")
        return dtype

    def coordinates(self) -> dict[str, int]:
        name, detail = "topology_coordinates", "topology_coordinate_invalid"
        pairs = self._typed(name, list, detail)
        for pair in pairs:
            if not isinstance(pair, list) or [type(item) for item in pair] != [str, int] or pair[1] < 0:
                raise self._fault(name, f"has {pair!r}", detail)
        return dict(pairs)

    def _typed(self, name: str, kind: type, detail: str) -> Any:
        if not isinstance(self.fields.get(name), kind):
            raise self._fault(name, f"is not a {kind.__name__}", detail)
        return self.fields[name]

    def _not_a_size(self, name: str, value: Any) -> Unreadable:
        if type(value) is int:
            return self._fault(name, f"has {value} for a size", "negative_integer")
        return self._fault(name, f"has {value!r} for an integer", "integer_type_invalid")

    def _fault(self, name: str, problem: str, detail: str) -> Unreadable:
        return Unreadable(f"{self.place}.{name} {problem}", detail=detail)


def piece_fields(records: list[Record]) -> list[dict[str, Any]]:
    """Returns, for each record, the fields that fragments and targets share."""
    files = sorted({record.text("payload_file") for record in records})
    file_numbers = {name: number for number, name in enumerate(files)}
    return [_piece_fields(record, file_numbers[record.text("payload_file")]) for record in records]


def _piece_fields(record: Record, file_number: int) -> dict[str, Any]:
    global_shape = record.sizes("global_shape")
    axes = len(global_shape)
    local_shape = record.sizes("local_shape", axes)
    payload_shape, offset, strides = local_shape, 0, row_major(local_shape)
    if record.fields.get("view") is not None:
        view = record.child("view")
        payload_shape, offset, strides = (
            view.sizes("payload_shape"),
            view.size("offset"),
            view.sizes("strides", axes),
        )
    coordinates = record.coordinates()
    padding = record.child("padding")
    return {
        "logical_tensor_id": record.text("logical_tensor_id"),
        "dtype": record.dtype(),
        "global_shape": global_shape,
        "element_offset": record.sizes("element_offset", axes),
        "element_extent": record.sizes("element_extent", axes),
        "local_shape": local_shape,
        "padding_before": padding.sizes("before", axes),
        "padding_after": padding.sizes("after", axes),
        "payload_file": record.text("payload_file"),
        "payload_key": record.text("payload_key"),
        "payload_shape": payload_shape,
        "payload_offset": offset,
        "payload_strides": strides,
        "topology_coordinates": coordinates,
        "rank": coordinates.get("rank", file_number),
        "record": record.fields,
    }


def fragment_fields(record: Record) -> dict[str, Any]:
    replica = record.child("replica")
    return {
        "fragment_id": record.text("fragment_id"),
        "tie_group_id": record.optional_text("tie_group_id"),
        "replica_group_id": replica.optional_text("group_id"),
        "replica_index": replica.size("member_index"),
        "replica_count": replica.size("member_count"),
    }
