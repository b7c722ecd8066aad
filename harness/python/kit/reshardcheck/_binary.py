"""Finds the `reshardcheck` command that goes with this package."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import sys
from pathlib import Path

from ._version import __version__

_VARIABLE = "RESHARDCHECK_BIN"


class CommandError(Exception):
    """The command could not do what it was asked. This is no verdict on the backend."""


def find_binary() -> str:
    """Returns the command that RESHARDCHECK_BIN names, else the wheel's own, else the one on the path."""
    found = shutil.which(os.environ.get(_VARIABLE) or _installed_binary() or "reshardcheck")
    if found is None:
        raise unusable(f"there is no command {os.environ.get(_VARIABLE) or 'reshardcheck'}")
    return os.path.abspath(found)


def _installed_binary() -> str | None:
    """Finds the wheel's own command, which is not on the path unless its environment is activated."""
    try:
        files = importlib.metadata.files("reshardcheck") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    paths = (Path(file.locate()) for file in files if file.name in ("reshardcheck", "reshardcheck.exe"))
    return next((str(path) for path in paths if path.is_file()), None)


def unusable(problem: str) -> CommandError:
    if os.environ.get(_VARIABLE):
        fix = f"Unset {_VARIABLE}, or set it to that command."
    else:
        fix = f"Reinstall the wheel, which has both, into {sys.prefix}; or set {_VARIABLE} to that command."
    return CommandError(
        f"The reshardcheck package needs its command at version {__version__}, but {problem}. {fix}"
    )
