"""What reshardcheck is timed against. Each prints its own time, so that imports are left out."""

import hashlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def hash_files(*paths: str) -> float:
    def sha256(path: str) -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    started = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(sha256, paths))
    return time.perf_counter() - started


def read_dcp_metadata(checkpoint: str) -> float:
    from torch.distributed.checkpoint import FileSystemReader

    started = time.perf_counter()
    FileSystemReader(checkpoint).read_metadata()
    return time.perf_counter() - started


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
