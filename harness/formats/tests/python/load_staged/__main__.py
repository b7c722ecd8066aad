"""Loads staged checkpoints with the real libraries: `python -m load_staged FORMAT`.

Standard input has a line of JSON for each case. The module of that name has a `check` that raises unless
the library gives the case's tensors.
"""

import importlib
import json
import os
import sys
import traceback
import warnings

os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
warnings.simplefilter("ignore")

check = importlib.import_module(f"load_staged.{sys.argv[1]}").check
cases = [json.loads(line) for line in sys.stdin]
failures = []
for case in cases:
    try:
        check(case)
    except BaseException:  # DCP's exception derives from nothing narrower.
        failures.append(f"{case['id']}: {traceback.format_exc()[-1200:]}")
print(*failures, f"{len(cases) - len(failures)} of {len(cases)} loaded", sep="\n")
