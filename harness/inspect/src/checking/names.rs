//! What a tensor's name says about it. Each list here keeps a healthy model from raising an alarm.

const MOMENTS: &[&str] = &[
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "momentum_buffer",
    "opt_state",
];
const BUFFERS: &[&str] = &[
    "_extra_state",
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
/// The names under which quantisers store a linear's `weight`.
pub(super) const PACKED_WEIGHTS: &[&str] = &["qweight", "weight_packed", "W_q", "q_weight"];

fn has_component(name: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
    name.split(['.', '/']).any(is_wanted)
}

pub(super) fn last_component(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

pub(super) fn is_optimizer_state(name: &str) -> bool {
    has_component(name, |it| it.starts_with("optim") || MOMENTS.contains(&it))
}

/// Megatron's flat optimizer buffers have unmarked padding of uninitialised memory.
pub(super) fn may_hold_garbage(name: &str) -> bool {
    has_component(name, |it| it.starts_with("gbuf_idx"))
}

/// A mask, a cache, a counter or an observer: no weight, and free to be empty, zero or infinite.
pub(super) fn is_buffer(name: &str) -> bool {
    let last = last_component(name);
    // GPT-2 and its heirs call their causal mask `bias`.
    let is_causal_mask = [".attn.bias", ".attention.bias"]
        .iter()
        .any(|it| name.ends_with(it));
    is_causal_mask
        || last.ends_with("mask")
        || last.ends_with("cache")
        || has_component(name, |it| BUFFERS.contains(&it) || it == "callbacks")
}

pub(super) fn is_adapter(name: &str) -> bool {
    has_component(name, |it| {
        it.starts_with("lora") || it.ends_with("_lora") || it.starts_with("ia3_")
    })
}

/// The half of a LoRA pair that starts at zero, in the spellings of PEFT, Kohya, diffusers and NeMo.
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

/// Whether zeros throughout are ordinary for it.
pub(super) fn may_be_zero(name: &str) -> bool {
    let last = last_component(name);
    last.contains("bias")
        || last.contains("zero")
        || last.contains("token")
        || is_buffer(name)
        || is_optimizer_state(name)
        || is_second_lora_factor(name)
}

/// Whether the end of a name, after its weight's module, is a scale of that weight.
pub(super) fn is_weight_scale(ending: &str) -> bool {
    let of_activations = ["input", "output", "act", "k_scale", "v_scale", "q_scale"];
    ["scale", "absmax", "SCB"]
        .iter()
        .any(|it| ending.contains(it))
        && !of_activations.iter().any(|it| ending.contains(it))
}

/// Whether it is any of what a quantiser stores beside a weight.
pub(super) fn is_quantisation_data(name: &str) -> bool {
    let words = [
        "scale",
        "absmax",
        "SCB",
        "zero",
        "quant_map",
        "weight_shape",
        "weight_format",
    ];
    let last = last_component(name);
    words.iter().any(|it| last.contains(it)) || last == "biases" || name.contains(".quant_state")
}

/// Whether the end of a name, after a module, could be that module's weight in another form.
pub(super) fn may_stand_for_weight(ending: &str) -> bool {
    !ending.ends_with("bias")
        && !ending.starts_with("base_layer.")
        && !is_quantisation_data(ending)
        && !is_buffer(ending)
        && !is_adapter(ending)
}

/// The name without the wrappers that training puts around single modules.
pub(super) fn unwrapped(name: &str) -> String {
    let wrappers = [
        "_checkpoint_wrapped_module",
        "_fsdp_wrapped_module",
        "_orig_mod",
    ];
    let components: Vec<&str> = name
        .split('.')
        .filter(|it| !wrappers.contains(it))
        .collect();
    components.join(".")
}

pub(super) fn is_embedding(name: &str) -> bool {
    let modules = [
        "embed_tokens",
        "wte",
        "word_embeddings",
        "shared",
        "embed_in",
        "tok_embeddings",
    ];
    modules.iter().any(|module| is_weight_of(name, module))
}

pub(super) fn is_head(name: &str) -> bool {
    let modules = ["lm_head", "embed_out", "output_layer"];
    name == "output.weight" || modules.iter().any(|module| is_weight_of(name, module))
}

fn is_weight_of(name: &str, module: &str) -> bool {
    name.strip_suffix(".weight").map(last_component) == Some(module)
}

/// Whether a module's name says that its children are a model's repeated layers.
pub(super) fn is_layer_list(component: &str) -> bool {
    let plurals = ["layers", "blocks"];
    ["layer", "h", "block", "blk"].contains(&component)
        || plurals.iter().any(|it| component.ends_with(it))
}

pub(super) fn is_expert_list(component: &str) -> bool {
    component.ends_with("experts")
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
}
