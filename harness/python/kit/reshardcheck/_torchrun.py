"""Serves a backend of several ranks. Rank 0 speaks to the runner, and every rank gets every job.

The ranks agree through the launcher's store, on a thread of their own. So they can still agree when
one of them has raised and the others wait for it in a collective; they then start afresh.
"""

from __future__ import annotations

import json
import os
import pickle
import queue
import sys
import threading
import time
import traceback
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

from ._backend import Backend, load
from ._job import Job, requested_job
from ._pipes import Message, RunnerPipes
from ._replies import attempt

_RESTARTS = "RESHARDCHECK_RANK_RESTARTS"
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2.0
# The runner keeps the time; an idle rank must not give up by itself.
_STORE_TIMEOUT = timedelta(days=20)
_STATUS_PRECEDENCE = ["error", "rejected", "unsupported", "stuck", "done"]


def is_launcher() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def record_failure(message: str) -> None:
    """Puts the message into torchrun's closing report, which would otherwise push it out of sight."""
    if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        extra = {"py_callstack": message, "timestamp": str(int(time.time()))}
        Path(path).write_text(json.dumps({"message": {"message": message, "extraInfo": extra}}))


def serve(pipes: RunnerPipes, path: Path) -> None:
    import torch.distributed as dist

    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    # These are read now, since the backend may change both the arguments and the working folder.
    command = [sys.executable, os.path.abspath(sys.argv[0]), str(path.resolve())]
    restarts = int(os.environ.get(_RESTARTS, "0"))

    def connect(purpose: str) -> Any:
        store, _, _ = next(dist.rendezvous("env://", timeout=_STORE_TIMEOUT))
        return dist.PrefixStore(f"reshardcheck/{restarts}/{purpose}", store)

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(store=connect("group"), rank=rank, world_size=size)
    backend = load(path)
    coordinator = _Coordinator(pipes, connect("jobs"), rank, size, restarts, command)
    threading.Thread(target=coordinator.run, args=[backend], daemon=True).start()
    # The backend keeps the main thread, which holds its signal handlers and its device.
    while (job := coordinator.jobs.get()) is not None:
        coordinator.replies.put(attempt(backend.reshard, job))
    if dist.is_initialized():
        dist.destroy_process_group()


def _exit_with_parent(parent: int) -> None:
    """Ends this rank when torchrun dies. Each rank has its own session, so a kill of the group misses it."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


class _Coordinator:
    def __init__(
        self, pipes: RunnerPipes, store: Any, rank: int, size: int, restarts: int, command: list[str]
    ) -> None:
        self.jobs: queue.Queue[Job | None] = queue.Queue()
        self.replies: queue.Queue[Message] = queue.Queue()
        self._pipes, self._store, self._rank, self._size = pipes, store, rank, size
        self._restarts, self._command = restarts, command
        self._round = 0

    def run(self, backend: Backend) -> None:
        try:
            self._exchange("loaded")
            if self._rank == 0 and self._restarts == 0:
                self._pipes.send(backend.hello)
            while (
                request := self._exchange(self._pipes.receive() if self._rank == 0 else None)[0]
            ) is not None:
                self._answer(request)
            self.jobs.put(None)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _exchange(self, value: Any) -> list[Any]:
        """Waits until every rank has given a value, and returns them all."""
        self._round += 1
        self._store.set(f"{self._round}/{self._rank}", json.dumps(value))
        return [json.loads(self._store.get(f"{self._round}/{rank}")) for rank in range(self._size)]

    def _answer(self, request: Message) -> None:
        job = requested_job(request)
        self.jobs.put(job)
        replies = self._exchange(self._await_reply())
        reply = min(replies, key=lambda reply: _STATUS_PRECEDENCE.index(reply["status"]))
        if reply["status"] == "done":
            reply = self._save(job)
        elif reply["status"] == "error":
            reply["message"] = f"rank {replies.index(reply)}: {reply['message']}"
        if self._rank == 0:
            self._pipes.send({"id": request["id"], **reply})
        if any(reply["status"] == "stuck" for reply in replies):
            self._restart()

    def _await_reply(self) -> Message:
        failed, deadline = f"{self._round}/failed", None
        while deadline is None or time.monotonic() < deadline:
            try:
                reply = self.replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if deadline is None and self._store.check([failed]):
                    deadline = time.monotonic() + _GRACE_SECONDS
                continue
            if reply["status"] != "done":
                self._store.set(failed, "")
            return reply
        return {"status": "stuck"}

    def _save(self, job: Job) -> Message:
        """Rank 0 writes the files, as ranks may share one. The store is too small for tensors."""
        spools = [job.output / f".writes-of-rank-{rank}" for rank in range(self._size)]
        if self._rank != 0:
            spools[self._rank].write_bytes(pickle.dumps(job._storage.writes))
        self._exchange("spooled")
        if self._rank != 0:
            return {"status": "done"}
        for spool in spools[1:]:
            job._storage.writes += pickle.loads(spool.read_bytes())
            spool.unlink()
        return attempt(Job._save, job)

    def _restart(self) -> NoReturn:
        """Restarts this rank in the same process, which is the only way out of a stuck collective."""
        self._pipes.hand_back()
        os.execve(sys.executable, self._command, {**os.environ, _RESTARTS: str(self._restarts + 1)})
