//! The table that pairs Megatron's arguments with the fields of a config.

use serde_json::Value;

use crate::configs::Object;

pub(super) struct Row {
    pub(super) argument: &'static str,
    /// The names that the field has in various config classes.
    pub(super) fields: &'static [&'static str],
    pub(super) scope: Scope,
    /// What the field is when the argument is `None`. Without this, such an argument says nothing.
    pub(super) when_none: Option<u64>,
}

/// The models in which Megatron reads an argument. In all others it has a value that means nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    All,
    Experts,
    LatentAttention,
}

const fn row(scope: Scope, argument: &'static str, fields: &'static [&'static str]) -> Row {
    Row {
        argument,
        fields,
        scope,
        when_none: None,
    }
}

const fn one_if_none(argument: &'static str, fields: &'static [&'static str]) -> Row {
    Row {
        argument,
        fields,
        scope: Scope::Experts,
        when_none: Some(1),
    }
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row(Scope::All, "hidden_size", &["hidden_size", "n_embd"]),
    row(Scope::All, "num_attention_heads", &["num_attention_heads", "n_head"]),
    row(Scope::All, "norm_epsilon", &["rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps"]),
    row(Scope::All, "mamba_state_dim", &["ssm_state_size"]),
    row(Scope::All, "mamba_head_dim", &["mamba_head_dim"]),
    row(Scope::All, "mamba_num_heads", &["mamba_num_heads"]),
    row(Scope::All, "mamba_num_groups", &["n_groups"]),
    row(Scope::Experts, "num_experts", &["num_local_experts", "num_experts", "n_routed_experts"]),
    row(Scope::Experts, "moe_router_topk", &["num_experts_per_tok"]),
    one_if_none("moe_router_topk_scaling_factor", &["routed_scaling_factor"]),
    row(Scope::LatentAttention, "kv_lora_rank", &["kv_lora_rank"]),
    row(Scope::LatentAttention, "qk_head_dim", &["qk_nope_head_dim"]),
    row(Scope::LatentAttention, "qk_pos_emb_head_dim", &["qk_rope_head_dim"]),
    row(Scope::LatentAttention, "v_head_dim", &["v_head_dim"]),
];

/// Each pair is an argument's usual name, and its name in newer releases or in `run_config.yaml`.
const RENAMED: [(&str, &str); 2] = [
    ("norm_epsilon", "layernorm_epsilon"),
    ("apply_layernorm_1p", "layernorm_zero_centered_gamma"),
];

/// Each pair is an argument, and the field that only `run_config.yaml` has in its place.
const IN_RUN_CONFIG: [(&str, &str); 4] = [
    ("num_experts", "num_moe_experts"),
    ("use_rope_scaling", "rope_scaling"),
    (
        "rotary_seq_len_interpolation_factor",
        "seq_len_interpolation_factor",
    ),
    ("hybrid_override_pattern", "hybrid_layer_pattern"),
];

pub(super) fn other_spellings() -> impl Iterator<Item = (&'static str, &'static str)> {
    RENAMED.into_iter().chain(IN_RUN_CONFIG)
}

pub(super) fn add_other_spellings(args: &mut Object) {
    for (usual, newer) in RENAMED {
        if let Some(value) = args.get(usual).cloned() {
            args.insert(newer.to_owned(), value);
        }
    }
}

impl Row {
    /// The argument and its value, if the config has the field.
    pub(super) fn argument_for(&self, fields: &Object) -> Option<(String, Value)> {
        let mut values = self.fields.iter().filter_map(|name| fields.get(*name));
        let value = values.find(|value| !value.is_null())?;
        Some((self.argument.to_owned(), value.clone()))
    }
}
