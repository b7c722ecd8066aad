"""The backends that we hand to users, through the real runner."""

import collections
import json
import os
import re
import subprocess
import sys

import pytest

from jobs import PYTHON, STARTER, TORCHRUN, write_backend

BINARY = os.environ.get("RESHARDCHECK_BIN")
pytestmark = pytest.mark.skipif(not BINARY, reason="RESHARDCHECK_BIN is not set")
PART = os.environ.get("RESHARDCHECK_PART", "1/1")


def verdicts(folder, *arguments):
    report = folder / "report.json"
    command = [BINARY, "run", "--json", report, "--partition", PART, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return collections.Counter(case["verdict"] for case in json.loads(report.read_text())["cases"])


def python(backend):
    return ["--python", backend, "--interpreter", sys.executable]


def test_the_starter_passes_exact_and_refuse(tmp_path):
    assert verdicts(tmp_path, "--suite", "exact,refuse", *python(STARTER)).keys() == {"pass"}


def test_the_kit_earns_no_rejection_for_a_backend_and_survives_all_damage(tmp_path):
    code = """
        def reshard(job):
            for fragment in job.fragments:
                fragment.read()
            for target in job.targets:
                target.write(target.buffer())
    """
    counts = verdicts(tmp_path, "--suite", "refuse,manifest", *python(write_backend(tmp_path, code)))
    assert counts.keys() == {"accepted", "unsupported"}


def test_the_example_in_the_docs_passes_exact(tmp_path):
    pytest.importorskip("torch")
    page = (PYTHON.parents[1] / "docs" / "python.md").read_text()
    backend = write_backend(tmp_path, re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert verdicts(tmp_path, "--suite", "exact", "--jobs", "1", *python(backend)).keys() == {"pass"}


def test_the_torchrun_example_passes_exact(tmp_path):
    pytest.importorskip("torch")
    command = [*TORCHRUN, "{kit}/worker.py", "{kit}/examples/torchrun_backend.py"]
    assert verdicts(tmp_path, "--suite", "exact", "--jobs", "1", "--worker", "--", *command).keys() == {
        "pass"
    }
