//! The mistakes that only a newer family can show.

use strum::{Display, EnumMessage, VariantArray};

use super::steps::{self, Step};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum FamilyFault {
    /// Writes gpt-oss's gate rows and then its up rows, where they must alternate.
    ExpertsNotInterleaved,
    /// Interleaves the weights of gpt-oss's gate and up, but not their biases.
    ExpertBiasesNotInterleaved,
    /// Transposes gpt-oss's down projection only if its shape is not already the expected one.
    SquareExpertNotTransposed,
    /// Leaves a group's queries and their gates apart, where Qwen3-Next has each gate after its head.
    QueryGatesKeptApart,
    /// Joins the ranks' projections of linear attention, and only then splits them into their six parts.
    LinearAttentionJoinedAsOneBlock,
    /// Writes Qwen3-Next's q, k, v and z one after the other, as Qwen3.5 has them, and not by key head.
    LinearAttentionNotGrouped,
    /// Joins the ranks' Mamba projections like any linear that is cut by rows.
    MambaJoinedAsOneBlock,
    /// Joins Mamba's projection part by part, but its convolution as one block.
    ConvolutionJoinedAsOneBlock,
    /// Only renames the tower's `linear_qkv`, since both sides fuse q, k and v.
    TowerQkvLeftGrouped,
    /// Ungroups the weights of the tower's `linear_qkv`, but not its bias.
    TowerBiasLeftGrouped,
    /// Joins the q, k and v of vLLM's tower as one block.
    TowerQkvJoinedAsOneBlock,
    /// Calls the norm before Gemma's MLP `post_attention_layernorm`, as Llama does.
    GemmaNormsNamedAsLlamas,
    /// Joins the ranks' gate and up of Llama 4's experts as one block.
    StackedExpertsJoinedAsOneBlock,
    /// Takes stacked experts for [in, out] when their last axis but one is the hidden size.
    StackedExpertsGuessedTransposed,
    /// Exports only the layers that `num_hidden_layers` counts.
    PredictionLayerDropped,
}

impl FamilyFault {
    /// Returns the step of a converter that makes the mistake, and the id of a case that catches it.
    pub(super) fn trial(self) -> (Step, &'static str) {
        use FamilyFault::*;
        match self {
            ExpertsNotInterleaved | ExpertBiasesNotInterleaved => {
                (steps::gpt_oss_experts, "gpt_oss-megatron-tp2-te-to-hf")
            }
            SquareExpertNotTransposed => (
                steps::gpt_oss_experts,
                "gpt_oss-megatron-ep2-te-square-to-hf",
            ),
            QueryGatesKeptApart => (steps::gated_query, "qwen3_next-megatron-tp2-te-to-hf"),
            LinearAttentionJoinedAsOneBlock | LinearAttentionNotGrouped => {
                (steps::linear_attention, "qwen3_next-megatron-tp2-te-to-hf")
            }
            MambaJoinedAsOneBlock | ConvolutionJoinedAsOneBlock => {
                (steps::mamba, "nemotron_h-megatron-tp2-te-to-hf")
            }
            TowerQkvLeftGrouped | TowerBiasLeftGrouped => {
                (steps::megatron_tower, "qwen3_vl-megatron-tp2-te-to-hf")
            }
            TowerQkvJoinedAsOneBlock => (steps::vllm_tower, "qwen3_vl-vllm-tp2-to-hf"),
            GemmaNormsNamedAsLlamas => (steps::gemma_norms, "gemma2-megatron-tp2-te-to-hf"),
            StackedExpertsJoinedAsOneBlock => (steps::llama4_experts, "llama4-vllm-tp2-to-hf"),
            StackedExpertsGuessedTransposed => {
                (steps::stacked_experts, "qwen3_vl_moe-hf-dp2-square-to-hf")
            }
            PredictionLayerDropped => (
                steps::prediction_layer,
                "glm4_moe-megatron-tp2-pp2-te-mtp-to-hf",
            ),
        }
    }
}
