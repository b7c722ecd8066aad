"""`check` and `diff`, and what a backend's `reshard(job)` works with.

All else is private, but for `reshardcheck.testing`.
"""

from ._binary import CommandError
from ._commands import check, diff
from ._errors import Rejected, Unreadable, Unsupported
from ._job import Job
from ._model import Arrangement, Model
from ._pieces import Fragment, Piece, Target
from ._replay import replay
from ._results import CheckResult, ConfigDifference, DiffResult, Finding, TensorDifference
from ._tensor import Tensor
from ._version import __version__ as __version__

__all__ = [
    "Arrangement",
    "CheckResult",
    "CommandError",
    "ConfigDifference",
    "DiffResult",
    "Finding",
    "Fragment",
    "Job",
    "Model",
    "Piece",
    "Rejected",
    "Target",
    "Tensor",
    "TensorDifference",
    "Unreadable",
    "Unsupported",
    "check",
    "diff",
    "replay",
]
