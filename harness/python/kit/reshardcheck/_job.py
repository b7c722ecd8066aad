"""Defines the job that a backend is given."""

from __future__ import annotations

import json
import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from ._errors import Unreadable
from ._model import Model, model_of
from ._pieces import Fragment, Target
from ._records import Record, fragment_fields, piece_fields
from ._safetensors import plain_path, without_repeats, write_file
from ._storage import Storage
from ._tensor import Tensor


class Job:
    """One job. Nothing is read until it is asked for, so a backend may parse the folder itself."""

    def __init__(
        self, source: str | os.PathLike[str], output: str | os.PathLike[str], *, model: Any = None
    ) -> None:
        """`model` comes from the runner's request, because a source in a real format has no `job.json`."""
        self.source = Path(source)
        self.output = Path(output)
        self._requested_model = model
        self._storage = Storage(self.source)

    def __repr__(self) -> str:
        return f"Job({str(self.source)!r}, {str(self.output)!r})"

    @cached_property
    def json(self) -> Any:
        """The content of `job.json`, parsed and otherwise untouched."""
        try:
            return json.loads((self.source / "job.json").read_bytes(), object_pairs_hook=without_repeats)
        except RecursionError:
            raise Unreadable("job.json nests too deeply", detail="resource_manifest_bomb") from None
        except ValueError as error:
            raise Unreadable(f"job.json is not JSON: {error}", detail="manifest_malformed") from None

    @cached_property
    def fragments(self) -> tuple[Fragment, ...]:
        records = self._record.children("fragments")
        return tuple(
            Fragment(**fields, **fragment_fields(record), _storage=self._storage)
            for record, fields in zip(records, piece_fields(records))
        )

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        targets = []
        by_payload: dict[tuple[str, str], list[Target]] = {}
        for index, fields in enumerate(piece_fields(self._record.child("target").children("fragments"))):
            sharing = by_payload.setdefault((fields["payload_file"], fields["payload_key"]), [])
            sharing.append(Target(**fields, _storage=self._storage, _index=index, _sharing_payload=sharing))
            targets.append(sharing[-1])
        return tuple(targets)

    @property
    def world_size(self) -> int:
        return self._record.size("world_size")

    @property
    def target_world_size(self) -> int:
        return self._record.child("target").size("world_size")

    @property
    def layout(self) -> Any:
        """The recipe that the source was cut by, or None."""
        return self._record.fields.get("layout")

    @property
    def target_layout(self) -> Any:
        """The recipe that the target was cut by, or None."""
        return self._record.child("target").fields.get("layout")

    @cached_property
    def model(self) -> Model | None:
        """The model that the tensors belong to. It is None outside the `models` suite."""
        fields = self._requested_model
        if fields is None and (self.source / "job.json").is_file():
            fields = self._record.fields.get("model")
        return None if fields is None else model_of(Record(fields, "job.model"))

    @property
    def _record(self) -> Record:
        return Record(self.json, "job")

    def _save(self) -> None:
        """Writes each file that a target was written to. The others are the backend's to write."""
        if not self._storage.writes:
            return
        files = self._written_payloads()
        for target in self.targets:
            if target.payload_file in files and target.payload_key not in files[target.payload_file]:
                files[target.payload_file][target.payload_key] = target.payload_buffer()
        for name, payloads in files.items():
            write_file(plain_path(self.output, name), payloads)

    def _written_payloads(self) -> dict[str, dict[str, Tensor]]:
        files: dict[str, dict[str, Tensor]] = {}
        for index, is_payload, tensor in self._storage.writes:
            target = self.targets[index]
            payloads = files.setdefault(target.payload_file, {})
            key = target.payload_key
            if is_payload:
                payloads[key] = tensor
            elif (tensor.dtype, tensor.shape) != (target.dtype, target.element_extent):
                # Casting or reshaping would hide the backend's mistake from the judge.
                given = f"{tensor.dtype} {list(tensor.shape)}"
                print(
                    f"{key!r}: wrote {given} to {target.dtype} {list(target.element_extent)}", file=sys.stderr
                )
                payloads[key] = tensor
            else:
                if key not in payloads:
                    payloads[key] = target.payload_buffer()
                if (payloads[key].dtype, payloads[key].shape) == (target.dtype, target.payload_shape):
                    target._window().scatter(tensor, payloads[key])
        return files


def requested_job(request: dict[str, Any]) -> Job:
    """Returns the job that a request from the runner describes."""
    return Job(request["source"], request["output"], model=request.get("model"))
