"""Starts and ends the user's command as the interpreter would."""

from __future__ import annotations

import ast
import atexit
import builtins
import gc
import importlib.machinery
import importlib.util
import io
import os
import runpy
import signal
import sys
import threading
import types
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from .preloading import Import

_KIT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# This is the C base class of every file. The abstract `io.IOBase` is too slow to ask about every object.
_FILE_TYPE = io.IOBase.__mro__[1]


@dataclass(frozen=True)
class Program:
    kind: str
    """One of `script`, `module` and `code`."""
    target: str
    """The script's path, the module's name or the code's text."""

    @property
    def first_argument(self) -> str:
        return {"script": self.target, "module": "-m", "code": "-c"}[self.kind]

    @property
    def first_path(self) -> str:
        """The entry that Python puts first on `sys.path`."""
        if self.kind == "script":
            return os.path.dirname(os.path.realpath(self.target))
        return os.getcwd() if self.kind == "module" else ""

    def install_main_module(self) -> None:
        main = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        if self.kind == "script":
            path = os.path.abspath(self.target)
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        sys.modules["__main__"] = main

    def packages(self) -> list[Import]:
        """Returns the import of the package that `python -m` loads before it runs the module."""
        package = self.target.rpartition(".")[0] if self.kind == "module" else ""
        return [Import(package)] if package else []

    def leading_imports(self) -> list[Import]:
        """Returns the imports that come before the first other statement. Nothing can affect what they do."""
        imports, package = [], ""
        try:
            source: str | bytes = self.target
            if self.kind == "script":
                source = _read(self.target)
            elif self.kind == "module":
                spec: Any = importlib.util.find_spec(self.target)
                if spec.submodule_search_locations is not None:
                    return [Import(self.target)]
                source, package = _read(spec.origin), spec.parent
            for statement in ast.parse(source).body:
                if isinstance(statement, ast.Import):
                    imports += [Import(alias.name) for alias in statement.names]
                elif isinstance(statement, ast.ImportFrom):
                    name = "." * statement.level + (statement.module or "")
                    names = [alias.name for alias in statement.names]
                    imports.append(Import(importlib.util.resolve_name(name, package), names))
                elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
                    break
        except Exception:
            # Each job then meets the same error, and reports it as a cold run does.
            pass
        return imports

    def run(self, files_of_server: list[Any]) -> NoReturn:
        """Runs the command to its end, and exits with its status."""
        status = 1
        try:
            preloaded = set(sys.modules) - {"__main__"}
            status = self._run_main()
            _shut_down(preloaded, files_of_server)
        finally:
            os._exit(status)

    def _run_main(self) -> int:
        namespace = vars(sys.modules["__main__"])
        try:
            if self.kind == "module":
                runpy._run_module_as_main(self.target)  # type: ignore[attr-defined]
            elif self.kind == "script":
                exec(compile(_read(self.target), namespace["__file__"], "exec", dont_inherit=True), namespace)
            else:
                exec(compile(self.target, "<string>", "exec", dont_inherit=True), namespace)
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 0xFF
            print(request.code, file=sys.stderr)
            return 1
        except BaseException as error:
            error.__traceback__ = _without_our_frames(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            if isinstance(error, KeyboardInterrupt):
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)
            return 1
        return 0


def open_files() -> list[Any]:
    """Returns Python's file objects, except those that `gc.freeze` has hidden."""
    return [found for found in gc.get_objects() if issubclass(type(found), _FILE_TYPE)]


def flush(files: list[Any]) -> None:
    for file in [sys.stdout, sys.stderr, *files]:
        with suppress(Exception):
            file.flush()
    # A library in C has buffers of its own.
    with suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).fflush(None)


def _shut_down(preloaded: set[str], files_of_server: list[Any]) -> None:
    """Does what the interpreter does at its exit, but saves the time that freeing the libraries takes."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # An archive that the command never closed is completed when it is freed.
    for name, module in list(sys.modules.items()):
        if name not in preloaded and type(module) is types.ModuleType:
            for key, value in list(vars(module).items()):
                if hasattr(type(value), "__del__") and value is not sys.stdout and value is not sys.stderr:
                    vars(module)[key] = None
    value = None
    gc.collect()
    flush(open_files() + files_of_server)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _without_our_frames(entry: types.TracebackType | None) -> types.TracebackType | None:
    kept = []
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_KIT):
            kept.append(entry)
        entry = entry.tb_next
    for earlier in reversed(kept):
        entry = types.TracebackType(entry, earlier.tb_frame, earlier.tb_lasti, earlier.tb_lineno)
    return entry
