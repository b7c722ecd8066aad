"""Writes the fixtures of an older PyTorch, which pickles a device mesh in another way.

python make_older_fixtures.py ../fixtures
"""

import sys
from pathlib import Path

import rank_savers
import torch
from fixture_writer import make


def main() -> None:
    release = ".".join(torch.__version__.split(".")[:2])
    folder = Path(sys.argv[1]).resolve()
    make(folder / f"torch{release}-placements", 4, rank_savers.dtensor_placements)
    make(folder / f"torch{release}-sharded-tensor", 3, rank_savers.sharded_tensors)


if __name__ == "__main__":
    main()
