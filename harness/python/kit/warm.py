"""Serves `run --warm`: `python warm.py FOLDER PYTHON_FLAGS script|module|code TARGET [ARGUMENT...]`."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036 - the user picks the interpreter
        sys.exit(sys.executable + " is older than Python 3.9.")

    import os

    # Python has put this folder first on the path, unless it runs with -I or -P. The command must not see it.
    kit = os.path.dirname(os.path.realpath(__file__))
    adds_first_path = sys.path[0] == kit
    if not adds_first_path:
        sys.path.insert(0, kit)
    from warm_server.server import main

    del sys.path[0]
    main(adds_first_path)
