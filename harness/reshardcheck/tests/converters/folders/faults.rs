//! The mistakes that leave every tensor that a converter computes right, and its output wrong.

use strum::{Display, EnumMessage, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum FolderFault {
    /// Reads the step folder with the highest number, and not the one that the tracker file names.
    NewestStepRead,
    /// Takes an output folder that has a config for converted already.
    ExistingExportSkipped,
    /// Writes numbered files beside an earlier `model.safetensors`, which `from_pretrained` prefers.
    EarlierFileKept,
    /// Writes `model.safetensors` beside earlier numbered files and their index, which servers follow.
    EarlierShardsKept,
    /// Writes a config only if the output folder has none.
    EarlierConfigKept,
    /// Keeps the weights that it has read in a cache whose key is the config.
    WeightsCachedByConfig,
    /// Takes `num_query_groups` for the number of KV heads without looking at `group_query_attention`.
    QueryGroupsAlwaysBelieved,
    /// Copies the final norm as it is stored, without looking at `layernorm_zero_centered_gamma`.
    CenteredNormsCopied,
    /// Writes Megatron's `padded_vocab_size` as the size of the vocabulary.
    PaddedVocabularyInConfig,
    /// Calls every model untied, and stores no head for one that is tied.
    UntiedWithoutHead,
    /// Calls every model bfloat16, so that `from_pretrained` rounds float32 weights.
    DtypeAlwaysBfloat16,
    /// Writes the config with a byte-order mark, which transformers cannot read.
    ConfigWithByteOrderMark,
    /// Writes numbered files without their index.
    IndexLeftOut,
    /// Writes an index without `metadata`, which transformers reads.
    IndexWithoutMetadata,
    /// Calls the weights `model.fp32.safetensors`, which only a caller that asks for that variant gets.
    WeightsUnderVariantName,
    /// Writes safetensors under the name `pytorch_model.bin`.
    SafetensorsNamedBin,
    /// Writes the weights into a folder below the config.
    WeightsInSubfolder,
}

impl FolderFault {
    /// The ids of the cases to run in turn. The last one catches the fault.
    pub(super) fn cases(self) -> &'static [&'static str] {
        match self {
            Self::NewestStepRead => &["llama-megatron-tp2-rollback-to-hf"],
            Self::ExistingExportSkipped | Self::EarlierFileKept | Self::EarlierConfigKept => {
                &["llama-megatron-tp2-te-reexport-to-hf"]
            }
            Self::EarlierShardsKept => &["llama-megatron-tp2-te-leftovers-to-hf"],
            Self::WeightsCachedByConfig => &[
                "llama-megatron-tp2-te-again-to-hf",
                "llama-megatron-tp4-te-again-to-hf",
            ],
            Self::QueryGroupsAlwaysBelieved => &["llama-megatron-nogqa-to-hf"],
            Self::CenteredNormsCopied => &["llama-megatron-tp2-te-centered-to-hf"],
            Self::UntiedWithoutHead => &["llama-megatron-tp2-tied-to-hf"],
            _ => &["llama-megatron-tp2-to-hf"],
        }
    }
}

/// Each row has a field that a converter may fail to carry over, and a case in which it is not the default.
pub(super) const CARRIED_FIELDS: &[[&str; 2]] = &[
    ["rope_theta", "llama-megatron-tp2-to-hf"],
    ["rope_theta", "llama-meta-tp2-to-hf"],
    ["rope_scaling", "llama-megatron-tp2-te-scaled-to-hf"],
    ["rope_scaling", "llama-meta-tp2-long-to-hf"],
    [
        "partial_rotary_factor",
        "phi3-megatron-tp2-te-partial-to-hf",
    ],
    ["rms_norm_eps", "qwen2-megatron-tp2-to-hf"],
    ["max_position_embeddings", "qwen3-megatron-tp2-to-hf"],
    ["hidden_act", "llama-hf-dp2-gelu-to-hf"],
    ["activation_function", "gpt2-megatron-tp2-relu2-to-hf"],
    ["layer_norm_epsilon", "gpt2-megatron-tp2-to-hf"],
    ["rotary_pct", "gpt_neox-hf-dp3-to-hf"],
    ["rotary_emb_base", "gpt_neox-hf-dp3-to-hf"],
    ["use_parallel_residual", "gpt_neox-hf-dp3-to-hf"],
    ["sliding_window", "mixtral-megatron-ep2-te-window-to-hf"],
    ["num_experts_per_tok", "mixtral-megatron-tp2-to-hf"],
    ["norm_topk_prob", "qwen3_moe-megatron-ep2-to-hf"],
    ["routed_scaling_factor", "deepseek_v3-megatron-ep2-to-hf"],
    ["topk_group", "deepseek_v3-megatron-ep2-te-grouped-to-hf"],
];
