//! Tells trained weights from buffers and from the state of a training run.

use super::{has_component, last_component};

/// The names under which optimizers keep their moments.
const MOMENTS: &[&str] = &[
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "momentum_buffer",
    "opt_state",
];

/// The other entries of training state, which may lie beside the model in one checkpoint.
const TRAINER_ENTRIES: &[&str] = &[
    "lr_scheduler",
    "dataloader",
    "train_state",
    "rng_state",
    "rerun_state_machine_state",
];

/// The endings of buffers that a framework saves, and that a loader computes again or does not need.
const IGNORED_BUFFERS: &[&str] = &[
    "rotary_emb.inv_freq",
    "embeddings.position_ids",
    "rope.freqs",
    "freqs_cis",
    "tokens_per_expert",
    "tokens_per_expert_E",
    "_extra_state",
    // GPT-2 and the models that derive from it call their causal mask `bias`.
    ".attn.bias",
    ".attn.masked_bias",
    ".attention.bias",
    ".attention.masked_bias",
    "._q_scale",
    "._k_scale",
    "._v_scale",
    "._prob_scale",
];

/// The names of buffers that are not trained, but that a loader may read.
const OTHER_BUFFERS: &[&str] = &[
    "_extra_state",
    "_float_tensor",
    "callbacks",
    "inv_freq",
    "position_ids",
    "token_type_ids",
    "num_batches_tracked",
    "g_idx",
    "masked_bias",
    "min_val",
    "max_val",
    "cos_cached",
    "sin_cached",
];

/// Returns whether a tensor belongs to an optimizer.
pub fn is_optimizer_state(name: &str) -> bool {
    has_component(name, |word| {
        word.starts_with("optim") || MOMENTS.contains(&word)
    }) || name.ends_with(".weight.step")
        || name.ends_with(".bias.step")
}

/// Returns whether a tensor belongs to the optimizer or the trainer, and not to the model.
pub fn is_training_state(name: &str) -> bool {
    is_optimizer_state(name) || has_component(name, |word| TRAINER_ENTRIES.contains(&word))
}

/// Returns whether a tensor is a buffer that can be left out of a model without changing it.
pub fn is_ignored_buffer(name: &str) -> bool {
    IGNORED_BUFFERS.iter().any(|ending| name.ends_with(ending))
}

/// Returns whether a tensor is a mask, a cache, a counter or an observer. Such a tensor is not trained, and
/// may be empty, zero or infinite. Every ignored buffer is one.
pub fn is_buffer(name: &str) -> bool {
    let last = last_component(name);
    is_ignored_buffer(name)
        || last.ends_with("mask")
        || last.ends_with("cache")
        || has_component(name, |word| OTHER_BUFFERS.contains(&word))
}

/// Returns whether healthy checkpoints leave out a tensor that their class has. Only pre-training uses
/// wav2vec's mask embedding, and an encoder that is used for its hidden states needs no pooler.
pub fn may_be_absent(name: &str) -> bool {
    is_buffer(name) || name.ends_with("masked_spec_embed") || name.starts_with("pooler.")
}

/// Returns whether a tensor is one of Megatron's flat optimizer buffers, whose padding is uninitialised memory.
pub fn may_hold_garbage(name: &str) -> bool {
    has_component(name, |word| word.starts_with("gbuf_idx"))
}

/// Returns whether it is ordinary for a tensor to hold nothing but zeros.
pub fn may_be_zero(name: &str) -> bool {
    let last = last_component(name);
    last.contains("bias")
        || last.contains("zero")
        || last.contains("token")
        || is_buffer(name)
        || is_training_state(name)
        || is_second_lora_factor(name)
}

/// Returns whether a tensor is the half of a LoRA pair that starts at zero, as PEFT, Kohya, diffusers or NeMo
/// spells it.
fn is_second_lora_factor(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let spellings = [
        "lora_b",
        "lora_up",
        "lora.up",
        "lora_embedding_a",
        "adapter.linear_out",
    ];
    spellings.iter().any(|spelling| name.contains(spelling))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_starts_at_zero_may_be_zero() {
        for name in [
            "base_model.model.q_proj.lora_B.default.weight",
            "optimizer.state.0.exp_avg",
            "layers.0.mlp.experts.down_proj_bias",
            "layers.0.mlp.up_proj.qzeros",
            "embeddings.register_tokens",
            "blocks.1.attn_mask",
        ] {
            assert!(may_be_zero(name), "{name}");
        }
        for name in [
            "base_model.model.q_proj.lora_A.weight",
            "model.embed_tokens.weight",
            "mask_decoder.layers.0.weight",
            "model.layers.0.self_attn.kv_b_proj.weight",
        ] {
            assert!(!may_be_zero(name), "{name}");
        }
    }

    #[test]
    fn a_buffer_that_a_loader_reads_is_not_ignored() {
        for name in ["q_proj.g_idx", "observer.min_val", "blocks.1.attn_mask"] {
            assert!(is_buffer(name) && !is_ignored_buffer(name), "{name}");
        }
        assert!(is_buffer("rope.freqs") && is_ignored_buffer("rope.freqs"));
    }
}
