"""A job's source as a library can be given it, and the damage that cannot be passed on."""

from __future__ import annotations

import math
import os
from enum import Enum
from pathlib import Path

from reshardcheck import Fragment, Job, Tensor, Unreadable, Unsupported

from .bookkeeping import require_sound_bookkeeping
from .boxes import box_of, by_tensor, element_count, group_by, has_view

_MAX_RANKS = 4096
_MAX_PIECES = 1000


class Loss(Enum):
    """What happened to a shard file, and is to happen to the library's file of the same data."""

    MISSING = "missing_shard"
    TRUNCATED = "truncated_shard"

    def inflict(self, path: Path, end_of_data: int | None = None) -> None:
        if self is Loss.MISSING:
            path.unlink(missing_ok=True)
        elif path.exists():
            size = path.stat().st_size
            os.truncate(path, min(size, end_of_data or size) - 1)


def require_few_pieces(job: Job, limit: int) -> None:
    """The libraries spend milliseconds on each piece, and some compare every pair."""
    if len(job.fragments) + len(job.targets) > limit:
        raise Unsupported(f"to save time, the adapter takes at most {limit:,} fragments and targets")


class Source:
    def __init__(self, job: Job) -> None:
        require_few_pieces(job, _MAX_PIECES)
        require_sound_bookkeeping(job)
        if max(job.world_size, job.target_world_size) > _MAX_RANKS:
            raise Unsupported(f"the adapters simulate at most {_MAX_RANKS} ranks")
        self.fragments = job.fragments
        self.tensors = by_tensor(job.fragments)
        for target in job.targets:
            target.buffer()  # Refuses an absurd size before a library tries to allocate it.
            if target.logical_tensor_id not in self.tensors:
                raise Unsupported("the target names a tensor that the source does not")
        self._lost_files = self._find_lost_files()
        # A library stores a replica once, perhaps from another rank, and need not store an empty box at all.
        self.losses = {
            fragment: self._lost_files[fragment.payload_file]
            for fragment in job.fragments
            if fragment.payload_file in self._lost_files
            and element_count(fragment)
            and fragment.replica_group_id is None
        }
        if self._lost_files and not self.losses:
            raise Unsupported(
                "the damaged file holds only replicas and empty boxes, which the library need not store"
            )
        for fragments in self.tensors.values():
            stored = {self.payload(fragment).dtype for fragment in fragments}
            if len(stored) == 1 and stored != {fragment.dtype for fragment in fragments}:
                raise Unsupported("only the records contradict a dtype, and the library has no records")

    def losses_by_rank(self) -> dict[int, Loss]:
        return {fragment.rank: loss for fragment, loss in self.losses.items()}

    def payload(self, fragment: Fragment) -> Tensor:
        """As stored. Zeros stand in for a lost file until the library's own file is lost in turn."""
        if fragment.payload_file not in self._lost_files:
            return fragment.read_payload()
        item_size = Tensor(fragment.dtype, (0,), bytearray()).item_size
        data = bytearray(math.prod(fragment.payload_shape) * item_size)
        return Tensor(fragment.dtype, fragment.payload_shape, data)

    def require_views_fit(self) -> None:
        """For an adapter that turns views into strided tensors, which cannot reach outside their storage."""
        for fragment in filter(has_view, self.fragments):
            if fragment.payload_file not in self._lost_files:
                try:
                    fragment.read()
                except Unreadable as error:
                    if error.detail != "payload_dtype_mismatch":
                        raise Unsupported(f"no strided tensor can be made ({error.detail})") from None

    def require_intact_files(self, library: str) -> None:
        if self._lost_files:
            raise Unsupported(f"{library} takes tensors in memory, so it has no file to damage")

    def require_no_packed_values(self, reason: str) -> None:
        if any(fragment.dtype == "float4_e2m1fn_x2" for fragment in self.fragments):
            raise Unsupported(reason)

    def require_one_global_shape(self, library: str) -> None:
        if any(len({f.global_shape for f in fragments}) > 1 for fragments in self.tensors.values()):
            raise Unsupported(f"the ranks disagree on a shape, and {library} does not ask each for it")

    def require_empty_boxes_inside(self, library: str) -> None:
        for fragment in self.fragments:
            is_outside = any(cut.stop > size for cut, size in zip(fragment.slices, fragment.global_shape))
            if is_outside and not element_count(fragment):
                raise Unsupported(f"an empty box has no position in {library}, so it cannot have a wrong one")

    def require_declared_replicas(self, library: str) -> None:
        """For a library that takes equal copies of a box as replicas without being told."""
        for fragments in self.tensors.values():
            for copies in group_by(filter(element_count, fragments), box_of).values():
                owners = {fragment.replica_group_id or fragment for fragment in copies}
                if len(owners) > 1 and all(copy.read() == copies[0].read() for copy in copies):
                    raise Unsupported(f"equal copies of a box need no declaration in {library}")

    def require_replicas_apart(self, library: str) -> None:
        replicas = [f for f in self.fragments if f.replica_group_id is not None]
        if len({(f.logical_tensor_id, f.rank, box_of(f)) for f in replicas}) != len(replicas):
            raise Unsupported(f"a rank holds a box only once in {library}")

    def _find_lost_files(self) -> dict[str, Loss]:
        lost = {}
        for fragment in self.fragments:
            try:
                fragment.read_payload()
            except Unreadable as error:
                if error.detail not in [loss.value for loss in Loss]:
                    raise Unsupported(f"the library's files have no counterpart of {error.detail}") from None
                lost[fragment.payload_file] = Loss(error.detail)
        return lost
