"""vLLM's default loader, which calls a model's `load_weights`, for each tensor and pipeline rank in turn."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import vllm
from vllm.config import LoadConfig, ModelConfig, ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method
from vllm.model_executor.layers.fused_moe.oracle.unquantized import UnquantizedMoeBackend
from vllm.model_executor.model_loader import DefaultModelLoader, ShardedStateLoader
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype

from adapters.common.library import library_call, library_setup, scratch_folder
from adapters.common.models import is_hf_file, poison, require_model, write_hf_folder, write_rank
from reshardcheck import Arrangement, Job, Unsupported

NAME = "vllm"
VERSION = vllm.__version__

# The attention layers' scales for a quantised cache, which are no weights.
_CACHE_SCALES = ("._q_scale", "._k_scale", "._v_scale", "._prob_scale")

# The CPU platform's check wants its own build of Triton, and sets up a worker that is never started.
type(current_platform).check_and_update_config = classmethod(lambda *_: None)
# No kernel is chosen for the experts: none is run, and the choice would depend on the machine.
unquantized_fused_moe_method.select_unquantized_moe_backend = lambda **_: (UnquantizedMoeBackend.OOT, None)


@dataclass
class Group:
    """A rank's place in one of vLLM's process groups. Loading sends nothing, so no more is needed."""

    rank_in_group: int = 0
    world_size: int = 1

    @property
    def device_group(self) -> Group:
        return self

    def rank(self) -> int:
        return self.rank_in_group

    def size(self) -> int:
        return self.world_size

    @property
    def is_first_rank(self) -> bool:
        return self.rank_in_group == 0

    @property
    def is_last_rank(self) -> bool:
        return self.rank_in_group == self.world_size - 1


def reshard(job: Job) -> None:
    model = require_model(job, "vLLM")
    if not is_hf_file(job, "source") or model.target.convention != "vllm":
        raise Unsupported("vLLM loads a Hugging Face folder into its own layers")
    _register(model.config["architectures"][0])
    with scratch_folder(job) as folder:
        write_hf_folder(job, model.config, folder)
        config = _config(folder, model.target, job.targets[0].dtype)
        for rank in range(job.target_world_size):
            _become(rank, model.target)
            write_rank(job, rank, _load(config))


@cache
def _register(architecture: str) -> None:
    """vLLM would import the class in a new interpreter, to look at it."""
    models = registry.ModelRegistry.models
    models[architecture] = registry._RegisteredModel.from_model_cls(models[architecture].load_model_cls())


def _config(folder: Path, sizes: Arrangement, dtype: str) -> Any:
    with library_setup():
        return VllmConfig(
            model_config=ModelConfig(
                str(folder),
                dtype=dtype,
                skip_tokenizer_init=True,
                enforce_eager=True,
                # GPT-2's own activation asks for a compiled op as it is built.
                hf_overrides={"activation_function": "relu"},
            ),
            load_config=LoadConfig(use_tqdm_on_load=False),
            parallel_config=ParallelConfig(
                tensor_parallel_size=sizes.tp,
                pipeline_parallel_size=sizes.pp,
                enable_expert_parallel=sizes.ep > 1,
                distributed_executor_backend="mp",
            ),
        )


def _become(rank: int, sizes: Arrangement) -> None:
    stage, tensor_rank = divmod(rank, sizes.tp)
    parallel_state._TP = parallel_state._EP = Group(tensor_rank, sizes.tp)
    parallel_state._PP = Group(stage, sizes.pp)
    parallel_state._DP = parallel_state._PCP = parallel_state._DCP = Group()


def _load(config: Any) -> dict[str, Any]:
    """What `save_sharded_state` would store, before any kernel reorders the weights."""
    config.compilation_config.static_forward_context.clear()
    loader = DefaultModelLoader(config.load_config)
    with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
        with library_setup():
            model = loader.create_model(config, config.model_config)
        poison(model)
        with library_call():
            loader.load_weights(model, config.model_config)
    state = ShardedStateLoader._filter_subtensors(model.state_dict())
    return {key: tensor for key, tensor in state.items() if not key.endswith(_CACHE_SCALES)}
