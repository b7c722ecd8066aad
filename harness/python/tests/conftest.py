import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "kit"))

from jobs import Worker, write_backend


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.fixture
def start(tmp_path):
    """Starts a worker on a backend's path or its code."""
    workers = []

    def start_worker(backend, **options):
        path = backend if isinstance(backend, Path) else write_backend(tmp_path, backend)
        workers.append(Worker(path, **options))
        return workers[-1]

    yield start_worker
    for worker in workers:
        worker.close()
