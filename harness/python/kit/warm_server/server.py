"""Imports the command's modules once, and forks a child for each job that the runner sends.

The runner sends lines of JSON: `start` with a job's arguments, and `stop` when a job's time is up. The server
says `ready` once, and `started` and `exited` for each job.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import IO, Any, NoReturn

from .arguments import WatchedArguments
from .child import Child
from .learning import ImportRecorder, is_excluded
from .preloading import CannotShare, Import, Preloader
from .program import Program, flush, open_files

_POLL_SECONDS = 0.005
# Each restart repeats the imports, so after this many the server learns no more.
_MOST_RESTARTS = 5


@dataclass
class SavedState:
    """What the server keeps when it restarts, to be rid of a module that it should not have imported."""

    learned: list[Import] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    """The modules that each job imports for itself."""
    waiting: list[dict[str, Any]] = field(default_factory=list)
    """The jobs that have not been started yet."""
    unparsed: str = ""
    """The start of a line from the runner."""
    restarts: int = 0


class Server:
    def __init__(self, adds_first_path: bool) -> None:
        self._folder, flags, kind, target, *arguments = sys.argv[1:]
        self._command_line = [sys.executable, *json.loads(flags), *sys.argv]
        self._environment, self._working_folder = dict(os.environ), os.getcwd()
        self._state = self._load_state()
        self._is_learning = self._state.restarts < _MOST_RESTARTS
        self._to_import: list[Import] = []
        self._children: list[Child] = []
        self._import_seconds = 0.0
        self._files: list[Any] = []
        self._handler_of_command: Any = signal.getsignal(signal.SIGTERM)

        # The command gets an empty input, and what its imports print is saved to be printed in each job.
        self._requests, self._replies, self._errors = os.dup(0), os.dup(1), os.dup(2)
        with open(os.devnull, "rb") as empty:
            os.dup2(empty.fileno(), 0)
        self._import_output = [self._temporary_file(), self._temporary_file()]
        os.dup2(self._import_output[0].fileno(), 1)

        self._program = Program(kind, target)
        self._program.install_main_module()
        if adds_first_path:
            sys.path.insert(0, self._program.first_path)
        sys.argv = self._arguments = WatchedArguments([self._program.first_argument, *arguments])
        self._preloader = Preloader(self._arguments)

    def serve(self) -> NoReturn:
        if self._import_in_order(self._program.packages()):
            self._import_in_order(self._program.leading_imports())
        self._import(list(self._state.learned))
        os.write(self._replies, b"\n")  # This ends a line that the interpreter may have begun as it started.
        self._send("ready")
        while True:
            # An import would keep the server from watching its children, so it waits until there are none.
            if self._to_import and not self._children:
                imports, self._to_import = self._to_import, []
                self._state.learned += imports
                self._import(imports)
            while self._state.waiting and not self._to_import:
                self._start(**self._state.waiting.pop(0))
            self._wait_for_input()
            self._collect_exits()

    def _import_in_order(self, imports: list[Import]) -> bool:
        """Imports up to the first excluded module, which later ones may need. Tells whether it did all."""
        for position, wanted in enumerate(imports):
            if is_excluded(wanted.module, set(self._state.excluded)):
                self._import(imports[:position])
                return False
        self._import(imports)
        return True

    def _import(self, imports: list[Import]) -> None:
        signal.signal(signal.SIGTERM, self._handler_of_command)
        os.dup2(self._import_output[1].fileno(), 2)
        started = time.monotonic()
        for wanted in imports:
            try:
                self._preloader.load(wanted)
            except CannotShare as refusal:
                self._restart_without(refusal.modules, wanted)
        self._import_seconds += time.monotonic() - started
        self._files += open_files()
        flush(self._files)
        os.dup2(self._errors, 2)
        # Otherwise a child's garbage collector would visit, and so copy, every object of the libraries.
        gc.freeze()
        self._handler_of_command = signal.signal(signal.SIGTERM, self._exit)

    def _restart_without(self, modules: set[str], refused: Import) -> NoReturn:
        state = self._state
        state.excluded = sorted({*state.excluded, *modules})
        state.restarts += 1
        # The imports after this one may depend on it. They are learned again, with it as part of the command.
        state.learned = state.learned[: state.learned.index(refused)] if refused in state.learned else []
        with open(self._state_path, "w") as file:
            json.dump(asdict(state), file)
        for saved, descriptor in ((self._requests, 0), (self._replies, 1), (self._errors, 2)):
            os.dup2(saved, descriptor)
        os.chdir(self._working_folder)
        os.execve(sys.executable, self._command_line, self._environment)

    @property
    def _state_path(self) -> str:
        return os.path.join(self._folder, "state.json")

    def _load_state(self) -> SavedState:
        if not os.path.exists(self._state_path):
            return SavedState()
        with open(self._state_path) as file:
            fields = json.load(file)
        return SavedState(**{**fields, "learned": [Import(**learned) for learned in fields["learned"]]})

    def _start(self, job: int, arguments: list[str]) -> None:
        (stdout, child_stdout), (stderr, child_stderr) = os.pipe(), os.pipe()
        imports = self._temporary_file() if self._is_learning else None
        process = os.fork()
        if process == 0:
            try:
                self._become_job(arguments, (child_stdout, child_stderr), imports, unused=(stdout, stderr))
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(126)  # The runner reads this as a crash, and never as a rejection.
        # The child does this too. Whichever is first, the group exists before anyone needs it.
        with suppress(OSError):
            os.setpgid(process, process)
        os.close(child_stdout)
        os.close(child_stderr)
        self._children.append(Child(job, process, (stdout, stderr), imports))
        self._send({"started": {"job": job, "import_seconds": self._import_seconds}})

    def _become_job(
        self,
        arguments: list[str],
        outputs: tuple[int, int],
        imports: IO[bytes] | None,
        unused: tuple[int, int],
    ) -> NoReturn:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, self._handler_of_command)
        for descriptor, output, printed in zip((1, 2), outputs, self._import_output):
            os.dup2(output, descriptor)
            os.write(descriptor, os.pread(printed.fileno(), os.fstat(printed.fileno()).st_size, 0))
            printed.close()
        for descriptor in (*outputs, *unused, self._requests, self._replies, self._errors):
            os.close(descriptor)
        for sibling in self._children:
            sibling.close_in_sibling()
        self._arguments[1:] = arguments
        self._preloader.repair_after_fork()
        if imports is not None:
            ImportRecorder(imports.fileno(), set(self._state.excluded), self._arguments).start()
        self._program.run(self._files)

    def _wait_for_input(self) -> None:
        owners = {pipe: child for child in self._children for pipe in child.open_pipes}
        ready, _, _ = select.select(
            [self._requests, *owners], [], [], _POLL_SECONDS if self._children else None
        )
        for descriptor in ready:
            if descriptor == self._requests:
                self._read_requests()
            else:
                owners[descriptor].read(descriptor)

    def _read_requests(self) -> None:
        data = os.read(self._requests, 1 << 16)
        if not data:
            self._exit()
        # Latin-1 keeps a character that is split between two reads.
        *lines, self._state.unparsed = (self._state.unparsed + data.decode("latin-1")).split("\n")
        for line in lines:
            request = json.loads(line.encode("latin-1"))
            if "start" in request:
                self._state.waiting.append(request["start"])
            for child in self._children:
                if child.job == request.get("stop"):
                    child.stop()

    def _collect_exits(self) -> None:
        for child in list(self._children):
            message = child.poll()
            if message is None:
                continue
            self._children.remove(child)
            self._send({"exited": message})
            if child.imports is not None:
                self._learn(child.imports, has_succeeded=message["wait_status"] == 0)

    def _learn(self, file: IO[bytes], has_succeeded: bool) -> None:
        with file:
            file.seek(0)
            imports = [Import(**json.loads(line)) for line in file if line.endswith(b"\n")]
        known = {learned.module for learned in self._state.learned + self._to_import}
        self._to_import += [wanted for wanted in imports if wanted.module not in known]
        # Watching costs time, and a job that ran to its end has shown all that the command usually imports.
        if has_succeeded and not imports:
            self._is_learning = False

    def _send(self, message: object) -> None:
        line = json.dumps(message).encode() + b"\n"
        while line:
            line = line[os.write(self._replies, line) :]

    def _temporary_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder, buffering=0)

    def _exit(self, *_: object) -> NoReturn:
        """Ends the children's process groups, which the runner's own signal does not reach."""
        for child in self._children:
            child.stop()
        if self._children:
            time.sleep(0.5)
        for child in self._children:
            child.kill()
        os._exit(0)


def main(adds_first_path: bool) -> NoReturn:
    Server(adds_first_path).serve()
