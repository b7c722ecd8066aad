"""Prints a sample of the architectures in transformers: `zoo_sample.py SEED COUNT [LEFT_OUT...]`."""

import random
import sys
from pathlib import Path

from transformers.models.auto import modeling_auto

KNOWN_MISSES = Path(__file__).with_name("zoo-misses.txt")


def main(seed: str, count: str, *left_out: str) -> None:
    model_types = {
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }
    misses = {line.partition("#")[0].strip() for line in KNOWN_MISSES.read_text().splitlines()}
    candidates = sorted(model_types - misses - set(left_out))
    print(*random.Random(seed).sample(candidates, int(count)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
