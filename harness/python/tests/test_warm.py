"""`run --warm` must give what a cold run gives, and import only once."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest

BINARY = os.environ.get("RESHARDCHECK_BIN")
pytestmark = pytest.mark.skipif(not BINARY, reason="RESHARDCHECK_BIN is not set")

THREE_CASES = ["--filter", "chunk-even-*", "--jobs", "1"]
CONVERT = """
subprocess.run([os.environ["RESHARDCHECK_BIN"], "reshard", *sys.argv[1:3]], check=True, capture_output=True)
"""
COUNTED = "with open('imports.log', 'a') as log: log.write(__name__ + ' ')\n"


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, code):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(code))

    def converter(self, code, name="convert.py"):
        self.write(name, "import os, subprocess, sys\n" + textwrap.dedent(code) + CONVERT)

    def run(self, *flags, command=(sys.executable, "convert.py")):
        (self.folder / "imports.log").write_text("")
        line = [BINARY, "run", *THREE_CASES, "--json=report.json", "-v", *flags, "--", *command]
        environment = {**os.environ, "RESHARDCHECK_BIN": os.path.abspath(BINARY)}
        return subprocess.run(
            [*line, "{source}", "{output}"], cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def verdicts(self):
        return [case["verdict"] for case in json.loads((self.folder / "report.json").read_text())["cases"]]

    def imports(self):
        return (self.folder / "imports.log").read_text().split()

    def passes_warm(self, **options):
        ran = self.run("--warm", **options)
        assert (ran.returncode, self.verdicts()) == (0, ["pass"] * 3), ran.stdout + ran.stderr


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("form", ["script", "module", "entry point"])
def test_an_early_import_is_done_once_and_a_late_one_is_learned(project, form):
    project.write("early.py", COUNTED)
    project.write("late.py", COUNTED)
    project.converter("import early\nassert __name__ == '__main__' and sys.argv[1]\nimport late")
    script = project.folder / "convert.py"
    script.write_text(f"#!{sys.executable}\n{script.read_text()}")
    script.chmod(0o755)
    commands = {
        "script": [sys.executable, "-u", "convert.py"],
        "module": [sys.executable, "-m", "convert"],
        "entry point": ["./convert.py"],
    }
    project.passes_warm(command=commands[form])
    # The first job imports `late`, and then the server does.
    assert project.imports() == ["early", "late", "late"]


@pytest.mark.parametrize(
    "ending",
    [
        "print('on stdout'); raise ValueError('no rule')",
        "sys.exit('no rule')",
        "import atexit; atexit.register(print, 'at exit'); sys.exit(3)",
        "import threading; threading.Timer(0.05, print, ['late thread']).start(); sys.exit(101)",
        "sys.exit(77)",
        "os.kill(os.getpid(), 9)",
        "import no_such_module",
    ],
)
def test_the_output_and_the_report_are_those_of_a_cold_run(project, ending):
    project.write("noisy.py", "import sys; print('a warning at import', file=sys.stderr)")
    project.converter(f"import noisy\n{ending}")
    cold = project.run()
    cold_report = (project.folder / "report.json").read_text()
    warm = project.run("--warm")
    assert (warm.returncode, warm.stdout) == (cold.returncode, cold.stdout)
    assert (project.folder / "report.json").read_text() == cold_report


def test_no_state_passes_between_cases(project):
    project.write("state.py", "import random; seen = []")
    code = """
        import random, state
        assert not state.seen and "WAS_HERE" not in os.environ
        state.seen.append(1)
        os.environ["WAS_HERE"] = "1"
        unclosed = open("imports.log", "a")
        unclosed.write(f"{random.random()} ")
    """
    project.converter(code)
    project.passes_warm()
    assert len(set(project.imports())) == 3


@pytest.mark.parametrize(
    ("helper", "check"),
    [
        ("import sys; SOURCE = sys.argv[1]", "assert helper.SOURCE == sys.argv[1]"),
        ("import tempfile; FOLDER = tempfile.mkdtemp(dir='.')", "os.mkdir(helper.FOLDER + '/work')"),
        (
            "import threading; T = threading.Timer(9, print); T.daemon = True; T.start()",
            "assert helper.T.is_alive()",
        ),
    ],
    ids=["reads-arguments", "makes-a-folder", "starts-a-thread"],
)
def test_a_module_that_cannot_be_shared_is_imported_by_each_job(project, helper, check):
    project.write("heavy.py", COUNTED)
    project.write("helper.py", f"import heavy\n{helper}")
    project.converter(f"import helper\n{check}")
    project.passes_warm()
    # Its own imports are still learned: the server tries first, then one job, and then the server again.
    assert project.imports() == ["heavy"] * 3


@pytest.mark.parametrize(
    ("preparation", "value"),
    [
        ("os.environ['MODE'] = expected = 'set'", "os.environ.get('MODE')"),
        ("os.environ['MODE'] = expected = sys.argv[1]", "os.environ.get('MODE')"),
        ("import base; base.MODE = expected = 'patched'", "__import__('base').MODE"),
        ("sys.modules['base'] = os; expected = 'os'", "__import__('base').__name__"),
    ],
    ids=["variable", "variable-of-the-job", "patch", "stand-in"],
)
def test_an_import_sees_what_the_command_did_before_it(project, preparation, value):
    project.write("base.py", "MODE = 'default'")
    project.write("vendor/reader.py", f"import os; VALUE = {value}")
    project.converter(
        f"sys.path.append('vendor')\n{preparation}\nimport reader\nassert reader.VALUE == expected"
    )
    project.passes_warm()


def test_a_job_that_hangs_is_ended_with_its_children_and_the_next_one_runs(project):
    code = """
        if not os.path.exists("child"):
            open("child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
            __import__("time").sleep(600)
    """
    project.converter(code)
    project.run("--warm", "--timeout", "5")
    assert project.verdicts() == ["timeout", "pass", "pass"]
    child = (project.folder / "child").read_text()
    deadline = time.monotonic() + 30
    while subprocess.run(["ps", "-o", "stat=", child], capture_output=True).stdout.strip(b"Z+N \n"):
        assert time.monotonic() < deadline


def test_torch_neither_hangs_nor_repeats_its_random_numbers(project):
    pytest.importorskip("torch")
    project.write("busy.py", "import torch; torch.ones(2000, 2000).sum()")
    code = """
        import busy, torch
        torch.ones(2000, 2000).sum()
        open("imports.log", "a").write(f"{torch.rand(1).item()} ")
    """
    project.converter(code)
    project.passes_warm()
    assert len(set(project.imports())) == 3


def test_a_command_that_cannot_be_warmed_is_refused(project):
    ran = project.run("--warm", command=["sh", "-c", "true"])
    assert ran.returncode == 2 and "cannot be warmed" in ran.stderr and "neither Python" in ran.stderr
    project.write("fatal.py", "import os; os._exit(3)")
    project.converter("import fatal")
    ran = project.run("--warm")
    assert ran.returncode == 2 and "exited with status 3" in ran.stderr


def test_a_slow_cold_command_is_told_of_the_flag_once(project):
    project.converter("__import__('time').sleep(0.6)")
    assert project.run().stderr.count("--warm") == 1
    assert "--warm" not in project.run("--warm").stderr
