"""Watches a job's imports, to learn which of them the server can do ahead of time with the same result."""

from __future__ import annotations

import json
import os
import sys
import types
from dataclasses import asdict
from typing import Any

from .arguments import WatchedArguments
from .preloading import Import

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Every import of a module that is not loaded yet goes through this module's `_find_and_load`.
_IMPORT_SYSTEM: Any = sys.modules["_frozen_importlib"]


def is_excluded(module: str, excluded: set[str]) -> bool:
    """Tells whether a module, or a package that it is in, must be imported by each job."""
    parts = module.split(".")
    return any(".".join(parts[:length]) in excluded for length in range(1, len(parts) + 1))


class ImportRecorder:
    """Writes a line for each import that the command makes, for as long as the server could repeat it.

    The server can repeat a change to the environment or to `sys.path`, if it was made before the arguments
    were read and so is the same in every job. It cannot repeat a patch to a module. The first change that it
    cannot repeat ends the recording, since every later import may depend on it.
    """

    def __init__(self, descriptor: int, excluded: set[str], arguments: WatchedArguments) -> None:
        self._descriptor = descriptor
        self._excluded = excluded
        self._arguments = arguments
        self._process = os.getpid()
        self._is_importing = False
        self._can_repeat = True
        self._has_read_arguments = False
        self._changed_environment: dict[str, str | None] = {}
        self._has_changed_path = False
        self._environment: dict[str, str] = {}
        self._path: list[str] = []
        self._folder = ""
        self._original = _IMPORT_SYSTEM._find_and_load
        self._remember_state()

    def start(self) -> None:
        _IMPORT_SYSTEM._find_and_load = self._find_and_load
        self._arguments.on_read = self._note_arguments_read

    def _find_and_load(self, name: str, importer: Any) -> Any:
        is_candidate = self._can_repeat and not self._is_importing and name not in sys.modules
        # An excluded module counts as part of the command, so the imports that it makes are recorded.
        if not is_candidate or is_excluded(name, self._excluded) or os.getpid() != self._process:
            return self._original(name, importer)

        self._note_changes()
        if self._has_patched_modules():
            self._can_repeat = False
        path = list(sys.path) if self._has_changed_path else None
        line = json.dumps(asdict(Import(name, [], dict(self._changed_environment), path)), default=str)
        self._is_importing = True
        try:
            module = self._original(name, importer)
        finally:
            self._is_importing = False
            self._remember_state()
        if self._can_repeat:
            os.write(self._descriptor, line.encode() + b"\n")
        return module

    def _note_arguments_read(self) -> None:
        if not self._is_importing:
            self._note_changes()
        self._has_read_arguments = True
        self._arguments.on_read = None

    def _note_changes(self) -> None:
        names = {*self._environment, *os.environ}
        changes = {
            name: os.environ.get(name)
            for name in names
            if os.environ.get(name) != self._environment.get(name)
        }
        is_path_changed = sys.path != self._path
        if os.getcwd() != self._folder or (self._has_read_arguments and (changes or is_path_changed)):
            self._can_repeat = False
        self._changed_environment.update(changes)
        self._has_changed_path |= is_path_changed
        self._environment, self._path = dict(os.environ), list(sys.path)

    def _remember_state(self) -> None:
        self._environment, self._path, self._folder = dict(os.environ), list(sys.path), os.getcwd()
        self._finders = list(sys.meta_path)
        self._modules = dict(sys.modules)
        self._namespaces = {
            name: dict(vars(module))
            for name, module in self._modules.items()
            if type(module) is types.ModuleType and not self._is_own_code(name)
        }

    def _is_own_code(self, name: str) -> bool:
        return name in (
            "__main__",
            "__mp_main__",
            "_frozen_importlib",
            "importlib._bootstrap",
        ) or is_excluded(name, self._excluded)

    def _has_patched_modules(self) -> bool:
        """Tells whether the command has planted a stand-in for a module, or replaced something in one."""
        if sys.meta_path != self._finders:
            return True
        for name, module in list(sys.modules.items()):
            if self._modules.get(name, self) is not module and not self._is_own_code(name):
                return True
        for name, before in self._namespaces.items():
            now = vars(self._modules[name])
            for key, value in before.items():
                if now.get(key) is not value and _is_patch(key, value, now.get("__file__")):
                    return True
        return False


def _is_patch(key: str, old_value: object, file: str | None) -> bool:
    """Tells a patch from a library's own caches, which are private or in the standard library."""
    is_standard = file is None or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)
    return callable(old_value) or not (key.startswith("_") or is_standard)
