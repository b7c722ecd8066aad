import os
import signal
import time
from pathlib import Path

import pytest

from jobs import KIT, TORCHRUN, output_of, piece, two_halves, values_of

pytest.importorskip("torch")


def test_the_example_reshards_on_two_ranks(start, tmp_path):
    worker = start(KIT / "examples" / "torchrun_backend.py", launcher=TORCHRUN)
    assert worker.hello["name"] == "torchrun-example"

    job = two_halves(tmp_path, [piece([4], [0], [3]), piece([4], [3], [1], rank=1), piece([4], rank=2)])
    assert worker.ask(job) == {"status": "done"}
    assert [values_of(output_of(job, rank)) for rank in range(3)] == [[1, 2, 3], [4], [1, 2, 3, 4]]
    assert len(list(job.output.iterdir())) == 3

    damaged = two_halves(tmp_path)
    (damaged.source / "rank-1.safetensors").unlink()
    assert worker.ask(damaged)["status"] == "rejected"
    assert worker.finish() == 0


def test_a_failure_on_any_rank_is_the_reply_and_the_next_job_is_served(start, tmp_path):
    code = """
        import torch.distributed as dist
        from reshardcheck import Rejected
        def reshard(job):
            rank, mode = dist.get_rank(), (job.source / "mode").read_text()
            print("chatter of rank", rank)
            if (rank, mode) == (1, "reject while rank 0 waits"):
                raise Rejected("gap")
            dist.barrier()
            if (rank, mode) == (1, "crash"):
                raise ValueError("bug")
            job.targets[rank].write(job.fragments[rank].read())
    """
    worker = start(code, launcher=TORCHRUN)

    def ask(mode):
        job = two_halves(tmp_path, [piece([4], [0], [2], key="a"), piece([4], [2], [2], key="b")])
        (job.source / "mode").write_text(mode)
        return job, worker.ask(job)

    assert ask("crash")[1] == {"status": "error", "message": "rank 1: ValueError: bug"}
    assert ask("reject while rank 0 waits")[1] == {"status": "rejected", "message": "gap"}
    job, reply = ask("share one file")
    assert reply == {"status": "done"}
    assert [values_of(output_of(job, key=key)) for key in "ab"] == [[1, 2], [3, 4]]
    assert worker.finish() == 0


def test_ranks_end_when_the_launcher_is_killed(start, tmp_path):
    code = """
        import os, pathlib
        pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
        def reshard(job): pass
    """
    worker = start(code, launcher=TORCHRUN)
    ranks = [path.stem for path in tmp_path.glob("*.pid")]
    assert len(ranks) == 2
    os.killpg(worker.process.pid, signal.SIGKILL)
    assert worker.receive() is None
    if Path("/proc/self").exists():
        time.sleep(1)
        assert not any(Path(f"/proc/{rank}/cwd").exists() for rank in ranks)


def test_the_launchers_last_words_say_why_a_rank_did_not_start(start):
    worker = start("import no_such_thing", launcher=TORCHRUN)
    assert worker.hello is None
    assert worker.finish() != 0
    assert "pip install no_such_thing" in "".join(worker.stderr().splitlines()[-5:])
