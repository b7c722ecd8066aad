"""Jobs made by hand, and a stand-in for the runner's side of the protocol."""

import json
import math
import os
import select
import signal
import struct
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

from reshardcheck import Job, Tensor
from reshardcheck._safetensors import TensorFile, write_file

PYTHON = Path(__file__).resolve().parent.parent
KIT = PYTHON / "kit"
STARTER = PYTHON / "starters" / "backend.py"
REPLY_SECONDS = 120
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def int32(shape, values):
    return Tensor("int32", shape, struct.pack(f"<{math.prod(shape)}i", *values))


def values_of(tensor):
    return [value for (value,) in struct.iter_unpack("<i", tensor.data)]


def piece(shape, offset=None, extent=None, *, rank=0, key="w", before=None, after=None, **fields):
    """A record that serves as a fragment and as a target."""
    zeros = [0] * len(shape)
    extent, before, after = extent or list(shape), before or zeros, after or zeros
    return {
        "fragment_id": f"{key}-{rank}-{offset}",
        "logical_tensor_id": "w",
        "dtype": "int32",
        "global_shape": list(shape),
        "element_offset": offset or zeros,
        "element_extent": extent,
        "local_shape": [sum(sizes) for sizes in zip(before, extent, after)],
        "padding": {"before": before, "after": after, "semantic": "producer_declared"},
        "payload_file": f"rank-{rank}.safetensors",
        "payload_key": key,
        "topology_coordinates": [["rank", rank]],
        "replica": {"group_id": None, "member_index": 0, "member_count": 1},
        "tie_group_id": None,
        **fields,
    }


def view(payload_shape, offset, strides):
    return {"payload_shape": payload_shape, "offset": offset, "strides": strides}


def make_job(folder, stored, targets, **fields):
    """`stored` pairs each fragment's record with its payload."""
    root = Path(tempfile.mkdtemp(dir=folder))
    source, output = root / "source", root / "output"
    source.mkdir()
    output.mkdir()
    files = {}
    for record, payload in stored:
        files.setdefault(record["payload_file"], {})[record["payload_key"]] = payload
    for name, payloads in files.items():
        write_file(source / name, payloads)
    target = {"world_size": len({record["payload_file"] for record in targets}), "fragments": targets}
    document = {"world_size": len(files), "fragments": [record for record, _ in stored], "target": target}
    (source / "job.json").write_text(json.dumps({**document, **fields}))
    return Job(source, output)


def two_halves(folder, targets=None):
    """[1, 2, 3, 4] on two ranks, by default to be merged."""
    stored = [(piece([4], [2 * r], [2], rank=r), int32([2], [2 * r + 1, 2 * r + 2])) for r in range(2)]
    return make_job(folder, stored, targets or [piece([4])])


def output_of(job, rank=0, key="w"):
    return TensorFile(job.output, f"rank-{rank}.safetensors").read(key)


def write_backend(folder, code, name="my_backend.py"):
    path = folder / name
    path.write_text(textwrap.dedent(code))
    return path


class Worker:
    def __init__(self, backend, launcher=(sys.executable,)):
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the worker
        command = [*launcher, str(KIT / "worker.py"), str(backend)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes)
        self.hello = self.receive()

    def receive(self):
        """The next line, or None if the pipe was closed."""
        assert select.select([self.process.stdout], [], [], REPLY_SECONDS)[0], self.stderr()
        line = self.process.stdout.readline()
        return json.loads(line) if line else None

    def ask(self, job, **fields):
        request = {"id": 7, "source": str(job.source), "output": str(job.output), **fields}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        reply = self.receive()
        assert reply is None or reply.pop("id") == 7
        return reply

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(REPLY_SECONDS)

    def stderr(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._errors.close()
