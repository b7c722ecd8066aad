"""Loads a backend's file, and says in one message why it will not load."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ._job import Job
from ._wire import Message

_KIT = Path(__file__).resolve().parent.parent
_PIP_NAMES = {"megatron": "megatron-core", "orbax": "orbax-checkpoint", "yaml": "pyyaml"}
# All at once, so that a user does not learn of them one failure at a time.
_ADAPTER_PACKAGES = {
    "torch": "torch numpy safetensors",
    "deepspeed": "torch deepspeed",
    "megatron": "torch megatron-core",
    "orbax": "jax orbax-checkpoint",
    "tensorstore": "tensorstore",
}


class CannotStart(Exception):
    """The message gives the cause and the fix."""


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
    if inspect.iscoroutinefunction(reshard) or inspect.isgeneratorfunction(reshard):
        raise CannotStart(f"`reshard` in {path.name} must be a plain function: not async, and without yield.")
    name, version = getattr(module, "NAME", path.stem), getattr(module, "VERSION", "unversioned")
    return Backend(reshard, {"protocol": 1, "name": str(name), "version": str(version)})


def _missing_module(path: Path, error: ModuleNotFoundError) -> CannotStart:
    module = (error.name or "").partition(".")[0]
    if not module:
        return CannotStart(f"{path.name}: {error}. Install it, or choose a Python with --interpreter PATH.")
    packages = _PIP_NAMES.get(module, module)
    if _is_adapter(path):
        needed = _ADAPTER_PACKAGES.get(path.stem.partition("_")[0], "").split()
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
    is_free = path.stem.isidentifier() and path.stem not in sys.modules
    module = ModuleType(path.stem if is_free else "_reshardcheck_backend")
    module.__file__ = str(path)
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)
    return module
