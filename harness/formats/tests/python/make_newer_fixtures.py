"""Writes the fixtures of libraries that are newer than those that the tests pin.

python make_newer_fixtures.py ../fixtures

It needs megatron-core 0.21 and torch_checkpointing 0.1.1 on the path.
"""

import sys
import typing
from functools import partial
from pathlib import Path

import megatron_savers
import stack_savers
from fixture_writer import make


def main() -> None:
    # Megatron 0.21 uses this decorator of Python 3.12, which only type checkers heed.
    vars(typing).setdefault("override", lambda method: method)
    folder = Path(sys.argv[1]).resolve()
    make(folder / "torchtitan-ranks", 2, stack_savers.torchtitan_ranks)
    make(folder / "megatron0.21-dist", 1, partial(megatron_savers.torch_dist, verify_integrity=True))


if __name__ == "__main__":
    main()
