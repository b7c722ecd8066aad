"""What a backend's `reshard(job)` works with. Everything that is not named here is private."""

from ._errors import Rejected, Unreadable, Unsupported
from ._job import Job
from ._pieces import Fragment, Piece, Target
from ._tensor import Tensor

__all__ = ["Fragment", "Job", "Piece", "Rejected", "Target", "Tensor", "Unreadable", "Unsupported"]
