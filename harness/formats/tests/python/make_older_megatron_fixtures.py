"""Writes the optimizer state of an older Megatron, which flattens each rank's part of a moment.

python make_older_megatron_fixtures.py ../fixtures

It needs megatron-core 0.13 on the path.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import megatron_optimizer_savers
import numpy
from fixture_writer import make


def main() -> None:
    # This release writes in a process of its own, and so needs its own queue.
    vars(megatron_optimizer_savers)["avoid_new_interpreters"] = lambda: None
    vars(numpy)["product"] = numpy.prod  # It uses this name, which NumPy 2 has removed.
    folder = Path(sys.argv[1]).resolve() / "megatron0.13-optimizer"
    save = megatron_optimizer_savers.save_every_form
    make(folder, 4, partial(save, tp=2, layers=1, flat_form="fully_sharded_model_space"))
    shutil.rmtree(folder / "rank-files")


if __name__ == "__main__":
    main()
