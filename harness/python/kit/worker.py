"""Serves a Python backend to the runner: `python worker.py BACKEND.py`, alone or under torchrun."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036 - the user picks the interpreter
        sys.exit(sys.executable + " is older than Python 3.9. Choose another with --interpreter PATH.")

    from pathlib import Path

    # Python leaves the script's folder off the path under -I and PYTHONSAFEPATH.
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    from reshardcheck._serve import main

    sys.exit(main(sys.argv[1:]))

# multiprocessing's `spawn` and `forkserver` run this file in each child, before they unpickle its task.
if __name__ == "__mp_main__":
    import os

    # The path is the worker's, where the backend's folder comes first and could hide the kit's imports.
    inherited = sys.path[:]
    sys.path[:] = [os.path.dirname(os.path.abspath(__file__)), *inherited[1:]]
    from reshardcheck._backend import find_imported_backend

    sys.path[:] = inherited
    find_imported_backend()
