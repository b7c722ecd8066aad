"""Holds the adapters' findings.json, the baselines and docs/library-bugs.md to each other."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "library-bugs.md").read_text()
FINDINGS = json.loads((ROOT / "harness" / "python" / "kit" / "adapters" / "findings.json").read_text())
BASELINES = sorted((ROOT / "reports" / "baselines").glob("*.txt"))

FAILING = {"wrong", "refused", "crashed", "timeout", "accepted"}
VERDICTS_OF_KIND = {
    "silent": {"wrong"},
    "loud": {"refused", "crashed"},
    "unnoticed": {"accepted"},
    "accident": {"crashed", "timeout"},
    "choice": FAILING,
}


def failures_in(baseline: Path) -> dict[str, str]:
    lines = re.findall(r"^([\w-]+) (\w+)", baseline.read_text(), flags=re.MULTILINE)
    return {case: verdict for case, verdict in lines if verdict in FAILING}


def faults_of_adapter(baseline: Path) -> Iterator[str]:
    """Each failure has one cause, and each of a cause's patterns stands for some failure."""
    adapter, failures = baseline.stem, failures_in(baseline)
    causes_of: dict[str, set[str]] = {case: set() for case in failures}
    for cause, patterns in FINDINGS["adapters"][adapter]["failures"].items():
        verdicts = VERDICTS_OF_KIND[FINDINGS["causes"][cause]["kind"]]
        for pattern in patterns:
            cases = [case for case in failures if fnmatchcase(case, pattern) and failures[case] in verdicts]
            if not cases:
                yield f"{adapter}: {pattern} of {cause} matches no failure"
            for case in cases:
                causes_of[case].add(cause)
    for case, causes in causes_of.items():
        if len(causes) != 1:
            yield f"{adapter}: {case} has the causes {sorted(causes)}, and needs one"


def anchor_of(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def faults_of_page() -> Iterator[str]:
    anchors = set(map(anchor_of, re.findall(r"^##+ (.*)$", PAGE, flags=re.MULTILINE)))
    linked = {*re.findall(r"\]\(#(.*?)\)", PAGE), *(cause["anchor"] for cause in FINDINGS["causes"].values())}
    for anchor in sorted(linked - anchors):
        yield f"library-bugs.md has no section #{anchor}"
    failing = {case for baseline in BASELINES for case in failures_in(baseline)}
    for line in re.findall(r"^Cases?: (.*)$", PAGE, flags=re.MULTILINE):
        for case in sorted(set(re.findall(r"`([^`]+)`", line)) - failing):
            yield f"library-bugs.md cites {case}, which fails in no baseline"


def main() -> int:
    faults = [*(fault for baseline in BASELINES for fault in faults_of_adapter(baseline)), *faults_of_page()]
    for fault in faults:
        print(fault)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
