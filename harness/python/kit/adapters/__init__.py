"""Backends that put a real library's resharding code to the test. An adapter only translates.

Every adapter is imported through this package, so these are set before any library reads them.
"""

import os

os.environ.update(
    # Stay off the network.
    GLOO_SOCKET_IFNAME="lo0" if os.uname().sysname == "Darwin" else "lo",
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    ENABLE_ORBAX_PROMETHEUS_TELEMETRY="false",
    # Stay on the CPU, and on one thread, which makes forking safe.
    CUDA_VISIBLE_DEVICES="",
    DS_ACCELERATOR="cpu",
    JAX_PLATFORMS="cpu",
    OMP_NUM_THREADS="1",
    TQDM_DISABLE="1",
)
