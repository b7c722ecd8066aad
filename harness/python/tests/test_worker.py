import os
import sys

import pytest

from jobs import KIT, STARTER, output_of, two_halves, values_of, write_backend


def test_the_starter_merges_with_the_standard_library_alone(start, tmp_path):
    worker, job = start(STARTER, launcher=[sys.executable, "-I", "-S"]), two_halves(tmp_path)
    assert worker.hello == {"protocol": 1, "name": "my-resharder", "version": "0.1.0"}
    assert worker.ask(job) == {"status": "done"}
    assert values_of(output_of(job)) == [1, 2, 3, 4]
    assert worker.finish() == 0


def test_the_hello_defaults_to_the_files_name(start):
    assert start("def reshard(job): pass").hello["name"] == "my_backend"


def test_the_hello_has_the_description(start):
    assert start("DESCRIPTION = 'Ours.'\ndef reshard(job): pass").hello["description"] == "Ours."


@pytest.mark.parametrize(
    ("statement", "reply"),
    [
        (
            "raise Rejected('gap', code='C', detail='d')",
            {"status": "rejected", "message": "gap", "code": "C", "detail": "d"},
        ),
        ("raise Rejected(f'in {job.source}/a')", {"status": "rejected", "message": "in {source}/a"}),
        ("raise Rejected('\\ud800')", {"status": "rejected", "message": "\\ud800"}),
        ("raise Unsupported('no fp8')", {"status": "unsupported", "message": "no fp8"}),
        ("raise Unsupported('x' * 999)", {"status": "unsupported", "message": "x" * 400 + "..."}),
        (
            "raise ValueError(f'{object()}\\nmore')",
            {"status": "error", "message": "ValueError: <object object>"},
        ),
        ("raise SystemExit(0)", {"status": "error", "message": "SystemExit: 0"}),
        ("raise BaseException('odd')", {"status": "error", "message": "BaseException: odd"}),
    ],
)
def test_exceptions_become_replies_and_the_worker_goes_on(start, tmp_path, statement, reply):
    worker = start(f"from reshardcheck import *\ndef reshard(job): {statement}")
    assert [worker.ask(two_halves(tmp_path)) for _ in range(2)] == [reply, reply]
    assert ('my_backend.py", line 2' in worker.stderr()) == (reply["status"] == "error")


def test_a_missing_shard_is_a_rejection_only_if_the_backend_says_so(start, tmp_path):
    job = two_halves(tmp_path)
    (job.source / "rank-1.safetensors").unlink()
    assert start("def reshard(job): job.fragments[1].read()").ask(job)["status"] == "unsupported"
    assert start(STARTER).ask(job)["status"] == "rejected"


def test_nothing_printed_or_read_touches_the_protocol(start, tmp_path):
    worker = start("""
        import ctypes, os, subprocess, sys
        def chatter():
            print("from python", flush=True)
            os.write(1, b"from a descriptor")
            libc = ctypes.CDLL(None)
            libc.puts(b"from C")
            libc.fflush(None)
            subprocess.run("echo from a child; cat", shell=True, check=True, close_fds=False)
            assert sys.stdin.read() == "" and os.read(0, 9) == b""
        chatter()
        def reshard(job):
            chatter()
    """)
    assert worker.hello["protocol"] == 1
    assert worker.ask(two_halves(tmp_path)) == {"status": "done"}
    assert [worker.stderr().count(f"from {who}") for who in ("python", "a descriptor", "C", "a child")] == [
        2
    ] * 4


def test_a_forked_child_does_not_hide_the_workers_death(start, tmp_path):
    worker = start("""
        import os, time
        def reshard(job):
            if os.fork() == 0:
                time.sleep(600)
            os._exit(1)
    """)
    assert worker.ask(two_halves(tmp_path)) is None


def test_a_thread_left_running_does_not_outlast_the_input(start):
    worker = start("""
        import threading, time
        threading.Thread(target=time.sleep, args=[600]).start()
        def reshard(job): pass
    """)
    assert worker.finish() == 0


@pytest.mark.parametrize("name", ["reshardcheck.py", "json.py", "my-backend.v2.py", "worker.py", "script"])
def test_any_file_name_works_with_siblings_dataclasses_and_pickle(start, tmp_path, name):
    write_backend(tmp_path, "WORD = 'sibling'", "adapters.py")
    code = """
        from __future__ import annotations
        import dataclasses, pickle
        import adapters
        from reshardcheck import Unsupported
        @dataclasses.dataclass
        class Note:
            word: str
        def reshard(job):
            raise Unsupported(pickle.loads(pickle.dumps(Note(adapters.WORD))).word)
        if __name__ == "__main__":
            raise SystemExit("not to be run as a script")
    """
    assert start(write_backend(tmp_path, code, name)).ask(two_halves(tmp_path))["message"] == "sibling"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("name", ["a_b.py", "a-b.py", "a b.v2.py", "script", "reshardcheck.py", "json.py"])
def test_a_backend_of_any_name_can_start_processes(start, tmp_path, name, method):
    code = f"""
        import concurrent.futures, multiprocessing
        from reshardcheck import Unsupported
        def count(job):
            return len(job.fragments)
        def reshard(job):
            context = multiprocessing.get_context({method!r})
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                raise Unsupported(pool.submit(count, job).result())
    """
    assert start(write_backend(tmp_path, code, name)).ask(two_halves(tmp_path))["message"] == "2"


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        ("raise Rejected(error) from None", "error"),
        ("raise Rejected('bad input') from error", "error"),
        ("raise Rejected(f'cannot merge: {error}')", "error"),
        ("raise Rejected('the slow path found a gap')", "rejected"),
    ],
)
def test_a_failed_import_is_never_a_rejection(start, tmp_path, handler, status):
    worker = start(f"""
        from reshardcheck import Rejected
        def reshard(job):
            try:
                import no_such_thing
            except Exception as error:
                {handler}
    """)
    reply = worker.ask(two_halves(tmp_path))
    assert reply["status"] == status
    assert ("no_such_thing" in reply["message"]) == (status == "error")


def test_the_requests_model_reaches_the_backend(start, tmp_path):
    worker = start("from reshardcheck import *\ndef reshard(job): raise Unsupported(job.model.target.tp)")
    model = {"config": {}, "source": {"convention": "hf"}, "target": {"convention": "vllm", "tp": 4}}
    assert worker.ask(two_halves(tmp_path), model=model)["message"] == "4"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import no_such_thing.inner", ["pip install no_such_thing`", "--interpreter"]),
        ("def reshard(job:\n", ["line 1", "syntax error"]),
        ("def merge(job): pass", ["no function `reshard`", "def reshard(job)"]),
        ("async def reshard(job): pass", ["plain function"]),
        (None, ["is not a file", "init python"]),
    ],
)
def test_a_backend_that_cannot_start_gets_one_line_with_the_fix(start, tmp_path, code, words):
    worker = start(code or tmp_path / "absent.py")
    assert (worker.hello, worker.finish()) == (None, 2)
    [line] = worker.stderr().splitlines()
    assert all(word in line for word in words), line


@pytest.mark.parametrize("code", ["1 / 0", "raise SystemExit(0)"])
def test_a_failure_at_import_shows_its_traceback(start, code):
    worker = start(code)
    assert (worker.hello, worker.finish()) == (None, 2)
    assert 'my_backend.py", line 1' in worker.stderr()
    assert "failed while being imported" in worker.stderr().splitlines()[-1]


ADAPTERS = sorted(path.name for path in KIT.glob("adapters/[a-z]*.py"))
IN_NO_PACKAGE = ["slime.py", "slime_parallel.py"]


@pytest.mark.parametrize("adapter", IN_NO_PACKAGE)
def test_an_adapter_of_slime_asks_for_a_clone_and_not_for_the_package_of_that_name(start, adapter):
    worker = start(KIT / "adapters" / adapter, launcher=[sys.executable, "-I", "-S"])
    assert (worker.hello, worker.finish()) == (None, 2)
    [line] = worker.stderr().splitlines()
    assert "THUDM/slime" in line and "PYTHONPATH" in line and "pip install" not in line


@pytest.mark.parametrize("adapter", [name for name in ADAPTERS if name not in IN_NO_PACKAGE])
def test_an_adapter_without_its_library_says_what_to_install(start, adapter):
    worker = start(KIT / "adapters" / adapter, launcher=[sys.executable, "-I", "-S"])
    assert (worker.hello, worker.finish()) == (None, 2)
    [line] = worker.stderr().splitlines()
    library = {"megatron.py": "megatron-core", "orbax.py": "orbax-checkpoint"}.get(adapter)
    assert "pip install" in line
    assert (library or os.path.splitext(adapter)[0].partition("_")[0]) in line.partition("pip install")[2]
