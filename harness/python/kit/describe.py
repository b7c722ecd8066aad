"""Describes models with the transformers of this interpreter, for the reshardcheck binary.

Each line of standard input is a request as JSON, and each gets one line of JSON in reply. The binary keeps
the process for all the requests of one command, because importing transformers takes seconds. The only
argument is the time limit for one request, in seconds.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import signal
import sys
import traceback
import warnings
from typing import Any

# transformers imports these if they are installed. None changes a model's tensors, some take seconds to
# import, and `kernels` would fetch code from the hub.
UNNEEDED_PACKAGES = ("accelerate", "deepspeed", "kernels", "peft", "sklearn", "torchao", "flash_attn")


def answer(request: dict[str, Any]) -> dict[str, Any]:
    for package in ("transformers", "torch"):
        if importlib.util.find_spec(package) is None:
            return {"outcome": "no_package", "text": package}
    import transformers

    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    from describing import listing, models, names, shrinking

    reply = {"package_file": transformers.__file__}
    try:
        source = models.ModelSource(request["config"], request["code_folder"])
        if request["task"] == "shrink":
            text = shrinking.shrunk_config(source)
        elif request["task"] == "rename":
            text = json.dumps(names.other_spellings(source.build(), request["names"]))
        else:
            text = listing.listing_of(source)
            reply["read_as"] = listing.config_as_read(source)
    except models.NotDescribed as refusal:
        return {**reply, "outcome": refusal.outcome, "text": str(refusal)}
    return {**reply, "outcome": "done", "text": text}


def main() -> None:
    # Libraries print to standard output, so the replies take its place and it becomes standard error.
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    # The imports make millions of objects and no garbage.
    gc.set_threshold(200_000)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if request["code_folder"] is None:
            for package in UNNEEDED_PACKAGES:
                sys.modules.setdefault(package, None)  # type: ignore[arg-type]
        # The binary enforces the time limit. The alarm ends a hung process whose binary was interrupted.
        set_alarm(int(sys.argv[1]) + 10)
        try:
            reply = answer(request)
        except Exception as error:
            reply = {"outcome": "failed", "text": traceback.format_exception_only(type(error), error)[-1]}
        set_alarm(0)
        print(json.dumps(reply), file=replies, flush=True)


def set_alarm(seconds: int) -> None:
    if hasattr(signal, "alarm"):
        signal.alarm(seconds)


if __name__ == "__main__":
    main()
