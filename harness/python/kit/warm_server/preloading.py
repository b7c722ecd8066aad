"""Imports a module in the server, and notices if it is one that each job must import for itself."""

from __future__ import annotations

import os
import random
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from .arguments import WatchedArguments


@dataclass
class Import:
    module: str
    names: list[str] = field(default_factory=list)
    """The names after `import` in a `from` statement, which may load further modules."""
    environment: dict[str, str | None] = field(default_factory=dict)
    """The variables that the command had set before this import. None stands for one that it had removed."""
    path: list[str] | None = None
    """The whole of `sys.path` at this import, if the command had changed it."""


class CannotShare(BaseException):
    """Importing these modules does something that must happen once in each job, and not once for all."""

    def __init__(self, modules: set[str]) -> None:
        self.modules = modules


class Preloader:
    def __init__(self, arguments: WatchedArguments) -> None:
        self._arguments = arguments
        self._is_importing = False
        self._unshareable: set[str] = set()
        self._seeded_state: Any = None
        sys.addaudithook(self._audit)

    def load(self, wanted: Import) -> None:
        """Imports a module as the command would. After `CannotShare`, this process is unfit for any job."""
        saved_environment = {name: os.environ.get(name) for name in wanted.environment}
        added_paths = [entry for entry in wanted.path or [] if entry not in sys.path]
        _set_environment(wanted.environment)
        if wanted.path is not None:
            sys.path[:] = wanted.path
        self._import(wanted)
        # Each job makes these changes again, and may look at what was there before.
        _set_environment(saved_environment)
        sys.path[:] = [entry for entry in sys.path if entry not in added_paths]

    def _import(self, wanted: Import) -> None:
        seed, was_seeded = random.seed, []

        def noting_seed(*arguments: Any, **keywords: Any) -> None:
            was_seeded.append(True)
            seed(*arguments, **keywords)

        random.seed = noting_seed
        self._arguments.on_read = self._refuse
        self._is_importing = True
        try:
            __import__(wanted.module, fromlist=wanted.names)
        except BaseException:
            self._unshareable.add(wanted.module)
        self._is_importing = False
        self._arguments.on_read = None
        random.seed = seed
        if was_seeded or self._seeded_state is not None:
            self._seeded_state = random.getstate()
        # A fork keeps only the thread that made it.
        if self._unshareable or threading.active_count() > 1:
            raise CannotShare(self._unshareable | {wanted.module})

    def _refuse(self) -> None:
        self._unshareable.update(name for name, _ in _modules_being_imported())
        raise CannotShare(self._unshareable)

    def _audit(self, event: str, _: object) -> None:
        """Refuses a module of the user's that makes a temporary folder, through which jobs would share state.

        Installed libraries are trusted, since torch makes such a folder too, for generated code.
        """
        if self._is_importing and event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
            modules = _modules_being_imported()
            if modules and "-packages" + os.sep not in modules[0][1]:
                self._refuse()

    def repair_after_fork(self) -> None:
        """Gives a child the random numbers and the threads that a new process would have."""
        if self._seeded_state is not None:
            # Python has just seeded `random` anew, but a module had chosen its seed.
            random.setstate(self._seeded_state)
        numpy_random = sys.modules.get("numpy.random")
        # NumPy's state starts with this word only if its seed came from the operating system.
        if numpy_random is not None and numpy_random.get_state()[1][0] == 0x80000000:
            numpy_random.seed()
        torch = sys.modules.get("torch")
        if torch is not None and hasattr(torch, "default_generator"):
            # The threads of torch's pool are gone, and an operation that waited for them would hang.
            torch.set_num_threads(1)
            # A seed that a program chooses is small. The one that torch draws has 64 bits.
            if torch.initial_seed() >= 2**32:
                torch.default_generator.seed()


def _modules_being_imported() -> list[tuple[str, str]]:
    """Returns the name and the file of each module whose body is running, with the innermost first."""
    modules = []
    frame: Any = sys._getframe()
    while frame is not None:
        name = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" and name not in (None, "__main__"):
            modules.append((name, frame.f_code.co_filename))
        frame = frame.f_back
    return modules


def _set_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
