"""Stands between the runner and a worker, and saves how long each kept the other waiting.

Usage: stopwatch.py RESULT.json WORKER...
"""

import json
import subprocess
import sys
import time
from pathlib import Path


def main() -> None:
    requests, replies = [], []
    with subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        assert worker.stdin and worker.stdout
        print(worker.stdout.readline(), end="", flush=True)
        for request in sys.stdin:
            requests.append(time.perf_counter())
            print(request, end="", file=worker.stdin, flush=True)
            reply = worker.stdout.readline()
            replies.append(time.perf_counter())
            print(reply, end="", flush=True)
        backend = sum(replies) - sum(requests)
        result = {"cases": len(replies), "backend": backend, "runner": replies[-1] - requests[0] - backend}
        Path(sys.argv[1]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
