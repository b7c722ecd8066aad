"""Loads a backend's file, and says in one message why it will not load."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ._job import Job
from ._pipes import Message

_KIT = Path(__file__).resolve().parent.parent
# The variable that tells child processes which file the backend is.
_IMPORTED = "RESHARDCHECK_IMPORTED_BACKEND"
_PIP_NAMES = {"megatron": "megatron-core", "orbax": "orbax-checkpoint", "yaml": "pyyaml"}


class CannotStart(Exception):
    """The backend cannot be loaded. The message gives the cause and the fix."""


class Backend(NamedTuple):
    reshard: Callable[[Job], object]
    hello: Message


def load(path: Path) -> Backend:
    if not path.is_file():
        raise CannotStart(f"{path} is not a file. `reshardcheck init python` writes a backend to start from.")
    try:
        module = _import(path.resolve())
    except ModuleNotFoundError as error:
        raise _missing_module(path, error) from None
    except SyntaxError as error:
        if error.lineno is None:  # Null bytes, which is how Python meets UTF-16.
            raise CannotStart(f"{path.name}: {error.msg}. Save it as UTF-8.") from None
        place = f"{error.filename or path}, line {error.lineno}"
        version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        advice = f"Fix it, or if it needs more than {version}, choose another with --interpreter PATH."
        raise CannotStart(f"{place}: syntax error: {error.msg}. {advice}") from None
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise CannotStart(
            f"{path.name} failed while being imported: {type(error).__name__}: {error}"
        ) from None
    reshard = getattr(module, "reshard", None)
    if not callable(reshard):
        raise CannotStart(f"{path.name} has no function `reshard`. Add `def reshard(job):` at its top level.")
    if not is_plain_function(reshard):
        raise CannotStart(f"`reshard` in {path.name} must be a plain function: not async, and without yield.")
    name = getattr(module, "NAME", path.stem)
    version = getattr(module, "VERSION", "unversioned")
    hello = {"protocol": 1, "name": str(name), "version": str(version)}
    if isinstance(description := getattr(module, "DESCRIPTION", None), str):
        hello["description"] = description
    return Backend(reshard, hello)


def is_plain_function(function: object) -> bool:
    """Tells whether a call runs the body. A coroutine or generator would seem done without running."""
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return not any(is_kind(function) for is_kind in kinds)


def _missing_module(path: Path, error: ModuleNotFoundError) -> CannotStart:
    module = (error.name or "").partition(".")[0]
    if not module:
        return CannotStart(f"{path.name}: {error}. Install it, or choose a Python with --interpreter PATH.")
    packages = _PIP_NAMES.get(module, module)
    if _is_adapter(path):
        needed = importlib.import_module("adapters").PACKAGES.get(path.stem, "").split()
        packages = " ".join(dict.fromkeys([*needed, packages]))
    return CannotStart(
        f"{path.name} needs the module {error.name!r}, which {sys.executable} does not have. "
        f"Run `{sys.executable} -m pip install {packages}`, "
        "or choose a Python that has it with --interpreter PATH."
    )


def _is_adapter(path: Path) -> bool:
    return path.resolve().parent == _KIT / "adapters"


def _import(path: Path) -> ModuleType:
    if _is_adapter(path):
        # With their folder on the path, orbax.py and the like would hide the libraries they are named for.
        return importlib.import_module(f"adapters.{path.stem}")
    # As under `python FILE`, siblings come first. The kit goes last, to hide nothing of the user's.
    others = [entry for entry in sys.path if Path(entry).resolve() != _KIT]
    sys.path[:] = [str(path.parent), *others, str(_KIT)]
    sys.argv[:] = [str(path)]
    # Dataclasses and pickle look a class's module up by name, here and in child processes.
    is_importable = path.suffix == ".py" and "." not in path.stem and path.stem not in sys.modules
    name = path.stem if is_importable else "_reshardcheck_backend"
    os.environ[_IMPORTED] = json.dumps({"name": name, "path": str(path)})
    find_imported_backend()
    return importlib.import_module(name)


def find_imported_backend() -> None:
    """Lets this process import the backend under the name that the worker gave it."""
    if imported := os.environ.get(_IMPORTED):
        sys.meta_path.insert(0, _BackendImporter(**json.loads(imported)))


class _BackendImporter(MetaPathFinder, Loader):
    """Imports one file, whatever it is called, and leaves no bytecode beside it."""

    def __init__(self, name: str, path: str) -> None:
        self._name = name
        self._path = path

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(fullname, self._path, loader=self) if fullname == self._name else None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(Path(self._path).read_bytes(), self._path, "exec", dont_inherit=True), module.__dict__)
