"""Pages made by the binary from real runs, and a browser that cannot reach the network."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.path.abspath(shutil.which(os.environ["RESHARDCHECK_BIN"]))
CASES = ["chunk-even-*", "chunk-uneven-*", "scalar", "single-rank", "bad-dtype-same-width-even"]
SHAPES = {
    "replicas": "replicas-whole-merge",
    "padding": "padding-after-merge",
    "overlap": "bad-overlap-seam-even",
    "many": "ranks-33-to-65",
    "model": "llama-megatron-tp2-to-hf",
    "tied model": "llama-hf-dp3-tied-to-hf",
    "even": "chunk-even-merge",
    "uneven": "chunk-uneven-merge",
}
LOSER = """
import starter
def reshard(job):
    starter.reshard(job)
    for target in job.targets:
        if target.logical_tensor_id == "model.norm.weight":
            target.write(target.buffer())
"""
BACKENDS = {
    "corrupter": """
import starter
def reshard(job):
    for target in job.targets:
        target.write(target.buffer())
""",
    "picky": """
import starter
from reshardcheck import Rejected, Unsupported
def reshard(job):
    if not job.fragments[0].global_shape:
        raise Rejected("no scalars")
    if job.target_world_size > 1:
        raise Unsupported("it only merges")
    starter.reshard(job)
""",
}


def reshardcheck(folder, *arguments):
    result = subprocess.run([BINARY, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return result


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A folder with the reports and the page of a right backend and two faulty ones."""
    folder = tmp_path_factory.mktemp("runs")
    shutil.copy(ROOT / "harness/python/starters/backend.py", folder / "starter.py")
    filters = [f"--filter={glob}" for glob in CASES]
    reshardcheck(folder, "run", *filters, "--json=reference.json")
    for name, code in BACKENDS.items():
        (folder / f"{name}.py").write_text(code)
        backend = [f"--python={name}.py", f"--interpreter={sys.executable}"]
        reshardcheck(folder, "run", *filters, *backend, f"--json={name}.json")
    reshardcheck(folder, "report", "reference.json", "corrupter.json", "picky.json", "--html=page.html")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A folder with a page of cases that are hard to draw, and a backend that spoils one tensor."""
    folder = tmp_path_factory.mktemp("shapes")
    shutil.copy(ROOT / "harness/python/starters/backend.py", folder / "starter.py")
    (folder / "loser.py").write_text(LOSER)
    cases = ["--suite=all", *(f"--filter={case}" for case in SHAPES.values())]
    reshardcheck(folder, "run", *cases, "--json=reference.json")
    reshardcheck(
        folder, "run", *cases, "--python=loser.py", f"--interpreter={sys.executable}", "--json=loser.json"
    )
    reshardcheck(folder, "report", "reference.json", "loser.json", "--html=page.html")
    return folder


@pytest.fixture
def render_edited(runs, tmp_path):
    """Renders the corrupter's report after a change, as page.html and page.md in the folder returned."""

    def render(edit):
        report = json.loads((runs / "corrupter.json").read_text())
        edit(report)
        (tmp_path / "edited.json").write_text(json.dumps(report))
        reshardcheck(tmp_path, "report", "edited.json", "--html=page.html", "--markdown=page.md")
        return tmp_path

    return render


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["RESHARDCHECK_BROWSER"])


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page has an error, opens a dialog or asks for anything else."""
    contexts = []
    problems = []

    def open_page(path, address="", width=1440, height=900, **options):
        contexts.append(
            browser.new_context(offline=True, viewport={"width": width, "height": height}, **options)
        )
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url)
        )
        page.goto(path.as_uri() + address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not problems
