"""`conformance` and `replay`, in a pytest of their own, against the real binary."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

import reshardcheck
from jobs import KIT, STARTER

BINARY = os.environ.get("RESHARDCHECK_BIN")
pytestmark = pytest.mark.skipif(not BINARY, reason="RESHARDCHECK_BIN is not set")

DAMAGED = "bad-dtype-same-width-even"
IMPORTS = """
import os, pytest, starter
from reshardcheck import Rejected, Unsupported
from reshardcheck.testing import conformance
"""
# Passes single-rank, and has each other kind of verdict on one case.
MIXED = """
    def reshard(job):
        if not job.fragments[0].global_shape:
            secret = 41 + 1
            raise KeyError("no scalars")
        if job.target_world_size > 1:
            raise Unsupported("it only merges")
        if job.world_size == 1:
            return starter.reshard(job)
        for target in job.targets:
            target.write(target.buffer())
"""
MIXED_CASES = ["scalar", "single-rank", "chunk-even-split", "chunk-even-merge", DAMAGED]


class Project:
    def __init__(self, folder):
        self.folder = folder
        shutil.copy(STARTER, folder / "starter.py")
        (folder / "tmp").mkdir()
        self.environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(KIT), str(Path(pytest.__file__).parent.parent)]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "RESHARDCHECK_BIN": os.path.abspath(shutil.which(BINARY)),
            "TMPDIR": str(folder / "tmp"),
        }

    def write(self, code="reshard = starter.reshard", **options):
        call = f"\ntest_reshard = conformance(reshard, **{options!r})\n"
        (self.folder / "test_it.py").write_text(IMPORTS + textwrap.dedent(code) + call)

    def call(self, *command, typed="", **variables):
        environment = {**self.environment, **variables}
        streams = {"input": typed, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ran = subprocess.run(command, cwd=self.folder, env=environment, timeout=300, **streams)
        self.output, self.status = ran.stdout, ran.returncode

    def pytest(self, *arguments, **options):
        """How each case's item ended."""
        flags = ["-p", "reshardcheck._plugin", "--strict-markers", "-W", "error", "--junitxml=junit.xml"]
        self.call(sys.executable, "-m", "pytest", *flags, *arguments, **options)
        results = {}
        for item in ElementTree.parse(self.folder / "junit.xml").iter("testcase"):
            if name := re.fullmatch(r"test_reshard\[(.*)\]", item.get("name", "")):
                results[name[1]] = next((end.get("type", end.tag) for end in item), "pass")
        return results


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_each_case_is_an_item_with_the_verdict_of_run(project):
    project.write(MIXED, filter=MIXED_CASES)
    assert project.pytest("-rs") == {
        "single-rank": "pass",
        "chunk-even-split": "pytest.skip",
        "scalar": "failure",
        "chunk-even-merge": "failure",
        DAMAGED: "failure",
    }
    output = project.output
    assert '>           raise KeyError("no scalars")' in output
    assert all(text in output for text in ("it only merges", "source ranks", "crashed", "accepted"))
    assert "entries are hidden" not in output
    assert not list((project.folder / "tmp").iterdir())

    (project.folder / "mixed.py").write_text(
        "import starter\nfrom reshardcheck import *" + textwrap.dedent(MIXED)
    )
    flags = ["--python=mixed.py", f"--interpreter={sys.executable}", "--filter=chunk-even-merge"]
    project.call(project.environment["RESHARDCHECK_BIN"], "run", *flags, "--json=report.json")
    [case] = json.loads((project.folder / "report.json").read_text())["cases"]
    assert case["diagnosis"][0] in output


def test_suites_and_features_are_marks_and_keywords(project):
    project.write(filter=["scalar", "chunk-even-merge", "chunk-uneven-merge", DAMAGED])
    assert project.pytest("-m", "uneven and exact") == {"chunk-uneven-merge": "pass"}
    assert project.pytest("-k", "refuse") == {DAMAGED: "pass"}


def test_selection_options_are_those_of_run(project):
    project.write(suite="exact", filter="chunk-*even-merge", without=["uneven"])
    assert project.pytest() == {"chunk-even-merge": "pass"}


@pytest.mark.parametrize(
    "code",
    [
        "def reshard(job): raise Rejected('no')",
        """
        broken = []
        def reshard(job):
            if broken:
                raise Rejected("no")
            broken.append(True)
            starter.reshard(job)
            broken.clear()
        """,
    ],
    ids=["always", "after-its-first-rejection"],
)
def test_rejecting_everything_passes_no_damaged_case(project, code):
    project.write(code, filter=DAMAGED)
    assert project.pytest() == {DAMAGED: "failure"}
    assert "inconclusive" in project.output


def test_a_baseline_gives_strict_xfails(project):
    known = "single-rank wrong\nchunk-even-merge wrong\nscalar wrong\nchunk-even-split wrong\ngone wrong\n"
    (project.folder / "known.txt").write_text(known)
    project.write(MIXED, filter=MIXED_CASES, baseline="known.txt")
    results = project.pytest()
    assert results.pop("chunk-even-merge") == "pytest.xfail"
    assert results == dict.fromkeys(["single-rank", "scalar", "chunk-even-split", "gone", DAMAGED], "failure")
    assert "XPASS(strict)" in project.output


def test_an_updated_baseline_holds(project):
    project.write(MIXED, filter=MIXED_CASES, baseline="known.txt")
    project.pytest(RESHARDCHECK_UPDATE_BASELINE="1")
    assert project.status == 0, project.output
    assert "scalar crashed" in (project.folder / "known.txt").read_text()
    assert project.pytest()["scalar"] == "pytest.xfail"
    assert project.status == 0, project.output


def test_pdb_stops_in_the_backend_even_if_the_case_was_a_control_before(project):
    project.write(MIXED, filter="scalar")
    project.pytest("--pdb", typed="p secret * 100\nc\n")
    assert "4200" in project.output

    project.write(
        "def reshard(job): raise KeyError(len(job.fragments))", filter=["bad-dtype-same-*", "chunk-even-*"]
    )
    results = project.pytest("--tb=line")
    assert project.output.count("test_it.py:5: KeyError") == len(results)


def test_breakpoint_works_and_the_verdict_follows(project):
    code = """
        def reshard(job):
            breakpoint()
            starter.reshard(job)
    """
    project.write(code, filter="chunk-even-merge")
    assert project.pytest(typed="p job.world_size * 1111\nc\n") == {"chunk-even-merge": "pass"}
    assert "2222" in project.output


def test_an_interrupted_job_leaves_no_folder(project):
    project.write("def reshard(job): raise KeyboardInterrupt", filter="scalar")
    project.pytest()
    assert project.status == pytest.ExitCode.INTERRUPTED
    assert not list((project.folder / "tmp").iterdir())


def test_a_skip_in_the_backend_is_unsupported(project):
    project.write("def reshard(job): pytest.importorskip('no_such_thing')", filter=["scalar", DAMAGED])
    assert set(project.pytest().values()) == {"pytest.skip"}


def test_a_run_that_skipped_every_case_fails_and_keeps_its_baseline(project):
    project.write(MIXED, filter=["single-rank", "chunk-even-split"])
    project.pytest()
    assert project.status == pytest.ExitCode.OK
    assert project.pytest("-k", "split") == {"chunk-even-split": "pytest.skip"}
    assert project.status == pytest.ExitCode.TESTS_FAILED
    assert "nothing was checked (unsupported: it only merges)" in project.output

    (project.folder / "known.txt").write_text("scalar wrong\n")
    project.write(MIXED, filter="chunk-even-split", baseline="known.txt")
    project.pytest(RESHARDCHECK_UPDATE_BASELINE="1")
    assert project.status == pytest.ExitCode.TESTS_FAILED
    assert (project.folder / "known.txt").read_text() == "scalar wrong\n"


def test_a_converter_gets_a_real_format_and_its_options(project):
    code = """
        def reshard(job):
            assert (job.source / ".metadata").is_file() and not (job.source / "job.json").exists()
            command = [os.environ["RESHARDCHECK_BIN"], "reshard", job.source, job.output]
            __import__("subprocess").run(command, check=True)
    """
    project.write(code, filter="chunk-even-merge", source_format="dcp")
    assert project.pytest() == {"chunk-even-merge": "pass"}, project.output
    for option in ({"cast": "bfloat16"}, {"rename": {"^": "model."}}):
        project.write(code, filter="chunk-even-merge", source_format="dcp", **option)
        assert project.pytest() == {"chunk-even-merge": "failure"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"suite": "exakt"}, "exakt"),
        ({"filter": "no-such-case"}, "no case is selected"),
        ({"baseline": "absent.txt"}, "absent.txt"),
    ],
)
def test_a_bad_option_is_one_error(project, options, words):
    project.write(**options)
    assert project.pytest() == {}
    assert words in project.output
    assert "1 error" in project.output
    assert "_judge_client.py" not in project.output


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "there is no command"),
        ("echo 'unrecognized subcommand' >&2; exit 2", "is an older build"),
        ("""echo '{"hello": {"version": "9.9.9", "protocol": 1}}'; read line""", "is version 9.9.9"),
    ],
)
def test_a_missing_or_mismatched_binary_is_one_message(project, script, words):
    binary = project.folder / "other"
    if script:
        binary.write_text(f"#!/bin/sh\n{script}\n")
        binary.chmod(0o755)
    project.write()
    assert project.pytest(RESHARDCHECK_BIN=str(binary)) == {}
    assert words in project.output
    assert "Unset RESHARDCHECK_BIN" in project.output
    assert "_judge_client.py" not in project.output


def test_a_kept_job_is_replayed_under_pdb_and_stays_as_it_was(project):
    project.write(filter="chunk-even-merge", keep="kept")
    project.pytest()
    kept = project.folder / "kept" / "chunk-even-merge"
    line = f"import reshardcheck, starter; reshardcheck.replay(starter.reshard, {str(kept)!r}, debug=True)"
    project.call(sys.executable, "-c", line, typed="p job.world_size * 1111\nc\n")
    assert "2222" in project.output
    [again] = kept.glob("replay-*/model.safetensors")
    assert again.read_bytes() == (kept / "output" / "model.safetensors").read_bytes()
    with pytest.raises(FileNotFoundError, match="not a kept job"):
        reshardcheck.replay(print, kept.parent)
