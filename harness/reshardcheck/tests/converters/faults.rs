//! One mistake each, in an otherwise right converter.

use strum::{Display, EnumMessage, VariantArray};

/// The message is the public report of a bug of its kind. Those without one are other ways to misread a
/// convention.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum ConverterFault {
    /// Joins FSDP's rank files in the order of their names.
    #[strum(message = "https://github.com/deepspeedai/DeepSpeed/pull/1822")]
    RankFilesStringSorted,
    /// Stacks experts in the order of their keys.
    #[strum(message = "https://github.com/pytorch/torchtitan/pull/1918")]
    ExpertIdsStringSorted,
    /// Numbers a stage's layers in the order of their keys.
    #[strum(message = "https://github.com/pytorch/torchtitan/pull/1918")]
    LayerIdsStringSorted,
    /// Puts FSDP's shard r at r times the length over the ranks, rounded down.
    #[strum(message = "https://github.com/pytorch/pytorch/pull/188947")]
    FloorStrideOffsets,
    /// Starts stage r at r times its own number of layers.
    #[strum(message = "https://github.com/NVIDIA/Megatron-LM/issues/1584")]
    OffsetFromOwnSize,
    /// Takes the first shard's length times the ranks for the tensor's.
    #[strum(message = "https://github.com/pytorch/pytorch/pull/123812")]
    GlobalShapeFromLocal,
    /// Takes an empty FSDP shard for a damaged one.
    #[strum(message = "https://github.com/pytorch/pytorch/pull/150862")]
    EmptyShardRefused,
    /// Joins the copies of a buffer as if they were shards.
    #[strum(message = "https://github.com/verl-project/verl/pull/7610")]
    ReplicasConcatenated,
    /// Keeps one shard when all are equal.
    #[strum(message = "https://github.com/EvolvingLMMs-Lab/lmms-engine/pull/160")]
    EqualShardsTakenAsReplicas,
    /// Gives every rank the first rank's slice.
    #[strum(message = "https://github.com/huggingface/accelerate/pull/4206")]
    FirstShardOnly,
    /// Takes rank 0's copy of a norm or a router without looking at the others.
    #[strum(message = "https://github.com/NVIDIA/Megatron-LM/pull/6858")]
    DivergentReplicasIgnored,
    /// Exports the padded vocabulary.
    #[strum(message = "https://github.com/NVIDIA-NeMo/Megatron-Bridge/issues/625")]
    PaddingKept,
    /// Trims each rank's vocabulary to its share of the real one.
    #[strum(message = "https://github.com/NVIDIA-NeMo/Megatron-Bridge/issues/625")]
    PaddingTrimmedOnEachRank,
    /// Takes the vocabulary's padding off the last rank alone.
    #[strum(message = "https://github.com/deepspeedai/DeepSpeed/pull/6974")]
    PaddingOnlyOnLastRank,
    /// Mixes up the padded and the real length of a rank's vocabulary when it finds that rank's rows.
    #[strum(message = "https://github.com/vllm-project/vllm/pull/43863")]
    VocabularyStrideConfused,
    /// Joins the ranks' `linear_fc1`, then halves it into gate and up.
    #[strum(message = "https://github.com/NVIDIA/Megatron-LM/pull/520")]
    FusedJoinedAsOneBlock,
    /// Fuses gate and up, then cuts that for the ranks.
    #[strum(message = "https://github.com/NVIDIA/Megatron-LM/pull/520")]
    FusedSplitAsOneBlock,
    /// Reads `linear_qkv` as all q, all k, all v.
    #[strum(message = "https://github.com/NVIDIA-NeMo/RL/pull/2802")]
    QkvGroupInterleaveIgnored,
    /// Reads each rank's `linear_qkv` as its q, its k, its v.
    #[strum(message = "https://github.com/NVIDIA-NeMo/RL/pull/2802")]
    OneQkvGroupOnEachRank,
    /// Ungroups the weights of `linear_qkv`, and not its bias.
    #[strum(message = "https://github.com/NVIDIA-NeMo/RL/pull/2802")]
    QkvBiasNotUngrouped,
    /// With more ranks than KV heads, cuts the heads.
    #[strum(message = "https://github.com/sgl-project/sglang/pull/20967")]
    KvHeadsCutEvenly,
    /// With more ranks than KV heads, gives rank r head r mod heads.
    #[strum(message = "https://github.com/sgl-project/sglang/pull/20967")]
    KvHeadByRemainder,
    /// Cuts the linears that take columns by rows.
    #[strum(message = "https://github.com/InternLM/lmdeploy/pull/4911")]
    ShardAxisAssumed,
    /// Cuts all FP8 scales by rows, also where their matrix is cut by columns.
    ScalesCutByRows,
    /// Joins the FP8 scales of gate and up, and then cuts them as one block.
    ScalesSplitAsOneBlock,
    /// Joins Meta's embedding by rows, also for Llama 2.
    #[strum(message = "https://github.com/InternLM/lmdeploy/pull/4911")]
    EmbeddingAxisAssumed,
    /// Transposes a GPT-2 linear only if it is not square.
    #[strum(message = "https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/3743")]
    TransposeGuessedFromShape,
    /// Transposes a stacked expert when its last axis but one is the hidden size.
    #[strum(message = "https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/3743")]
    ExpertTransposeGuessedFromShape,
    /// Exports each stage's layers under their local numbers.
    #[strum(message = "https://github.com/NVIDIA/Megatron-LM/issues/7452")]
    LocalLayerAsGlobal,
    /// Exports each rank's experts under their local numbers.
    #[strum(message = "https://github.com/NVIDIA/Megatron-LM/issues/7452")]
    LocalExpertAsGlobal,
    /// Exports only the keys that the first stage has.
    #[strum(message = "https://github.com/NVIDIA-NeMo/Automodel/pull/2096")]
    KeysFromRankZeroOnly,
    /// Leaves the tied head of a later stage unfilled.
    #[strum(message = "https://github.com/deepspeedai/DeepSpeed/issues/1896")]
    TiedAliasDropped,
    /// Drops the head because the config calls it tied, without comparing it.
    #[strum(message = "https://github.com/deepspeedai/DeepSpeed/pull/3033")]
    FalseTie,
    /// Skips the keys that llama's table of names lacks: the norms of q and k.
    #[strum(message = "https://github.com/deepspeedai/DeepSpeed/issues/3090")]
    UnlistedTensorsDropped,
    /// Passes every tensor through bfloat16, and restores its dtype.
    #[strum(message = "https://github.com/ByteDance-Seed/VeOmni/pull/935")]
    BlanketDtypeCast,
    /// Leaves zeros where a rank's file is missing.
    #[strum(message = "https://github.com/sgl-project/sglang/pull/32279")]
    MissingDataFilled,
    /// Loads the experts that it finds, and leaves zeros for the others.
    #[strum(message = "https://github.com/sgl-project/sglang/pull/32279")]
    MissingExpertFilled,
    /// Takes `head_dim` for the hidden size over the heads.
    HeadDimAssumed,
    /// Numbers layers rank by rank, as if there were no virtual stages.
    VirtualStagesIgnored,
    /// Deals experts to the ranks in turn.
    ExpertsRoundRobin,
    /// Takes the experts for cut as the other layers are.
    ExpertRanksAssumed,
    /// Takes Mixtral's `w2` for up, and `w3` for down.
    MixtralNamesInOrder,
    /// Joins the copies of the bias of a linear that is cut by columns.
    RowBiasJoined,
    /// Knows only the norms' names of Megatron's local layers.
    TransformerEngineNormsDropped,
    /// Leaves q and k in Meta's rotary order.
    RotaryOrderKept,
    /// Applies the permutation that leads to Meta's rotary order.
    RotaryOrderInverted,
    /// Permutes k as if it had as many heads as q.
    RotaryKeysByQueryHeads,
    /// Gives vLLM's spare layers to the last stages.
    SpareLayersLast,
    /// Sums the copies of the bias of a linear that is cut by columns, as if each were a partial result.
    RowBiasSummed,
    /// Counts through the expert-parallel ranks first, so that it joins the halves of different experts.
    ExpertRanksTransposed,
    /// Casts every tensor to the model's dtype, the router's float32 bias too.
    BufferCastToModelDtype,
    /// Does not look at Megatron's `rotary_interleaved`.
    RotaryInterleavedIgnored,
    /// Under `rotary_interleaved`, reorders the weights of q and k but not their biases.
    RotaryBiasesNotReordered,
    /// Exports whatever tensors the source has, without asking which the model needs.
    AbsentTensorsUnnoticed,
    /// Leaves a bias as the model built it, all zeros, when the source has none.
    AbsentBiasLeftAsBuilt,
}
