"""What a backend's `reshard(job)` works with. All else is private, but for `reshardcheck.testing`."""

from ._errors import Rejected, Unreadable, Unsupported
from ._job import Job
from ._model import Arrangement, Model
from ._pieces import Fragment, Piece, Target
from ._replay import replay
from ._tensor import Tensor
from ._version import __version__ as __version__

__all__ = [
    "Arrangement",
    "Fragment",
    "Job",
    "Model",
    "Piece",
    "Rejected",
    "Target",
    "Tensor",
    "Unreadable",
    "Unsupported",
    "replay",
]
