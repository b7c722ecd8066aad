"""Backends that put a real library's resharding code to the test. An adapter only translates.

Every adapter is imported through this package, so its settings are made before any library reads them.
"""

import os

# What to install for each adapter, all at once, so that a user does not learn of it one failure at a time.
PACKAGES = {
    "accelerate": "torch accelerate",
    "axolotl": "axolotl",
    "deepspeed_universal": "torch deepspeed",
    "deepspeed_zero": "torch deepspeed",
    "lightning": "lightning",
    "mbridge": "torch transformers megatron-core mbridge",
    "megatron": "torch megatron-core",
    "orbax": "jax orbax-checkpoint",
    "slime": "torch transformers triton",
    "slime_parallel": "torch transformers triton",
    "tensorstore": "tensorstore",
    "torch_consolidate": "torch numpy safetensors",
    "torch_dcp": "torch numpy safetensors",
    "torch_dcp_hf": "torch numpy safetensors",
    "torch_dtensor": "torch numpy safetensors",
    "torch_microbatch": "torch numpy safetensors",
    "torchtitan": "torch torchtitan",
    "transformers_llama": "torch accelerate transformers==4.46.3 sentencepiece tiktoken blobfile",
    "transformers_tp": "torch transformers accelerate",
    "verl": "verl",
    "vllm": "vllm",
}

os.environ.update(
    # Stay off the network.
    GLOO_SOCKET_IFNAME="lo0" if os.uname().sysname == "Darwin" else "lo",
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    ENABLE_ORBAX_PROMETHEUS_TELEMETRY="false",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    AXOLOTL_DO_NOT_TRACK="1",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    RAY_USAGE_STATS_ENABLED="0",
    WANDB_MODE="disabled",
    # Stay on the CPU, and on one thread, which makes forking safe.
    CUDA_VISIBLE_DEVICES="",
    DS_ACCELERATOR="cpu",
    JAX_PLATFORMS="cpu",
    VLLM_TARGET_DEVICE="cpu",
    OMP_NUM_THREADS="1",
    TQDM_DISABLE="1",
)
