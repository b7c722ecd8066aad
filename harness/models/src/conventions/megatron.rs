//! Megatron Core's names: in rank files, and in `torch_dist`.

use crate::Variant::{LegacyGrouped, Te};
use crate::module::Module::*;
use crate::module::{Division, EXPERT_GATE_UP};
use crate::rule::{KeyRule, rule, spelled_out};

/// Transformer Engine folds a norm into the linear after it, where there is one that can take it.
const TRANSFORMER_ENGINE: &[KeyRule] = &[
    rule("self_attention.linear_qkv.layer_norm_{P}", &[AttentionNorm])
        .under(Te)
        .beside(Key),
    rule("mlp.linear_fc1.layer_norm_{P}", &[MlpNorm])
        .under(Te)
        .beside(Up),
    rule(
        "self_attention.linear_q_up_proj.layer_norm_{P}",
        &[QueryDownNorm],
    )
    .under(Te),
    rule(
        "self_attention.linear_kv_up_proj.layer_norm_{P}",
        &[KvDownNorm],
    )
    .under(Te),
    rule("self_attention.linear_q_down_proj", &[QueryDown]).under(Te),
    rule("self_attention.linear_kv_down_proj", &[KvDown]).under(Te),
];

const LOCAL: &[KeyRule] = &[
    rule("embedding.word_embeddings", &[Embedding]),
    rule("embedding.position_embeddings", &[Positions]),
    rule("input_layernorm", &[AttentionNorm]),
    rule("self_attention.linear_proj", &[Output]),
    rule("self_attention.linear_qkv", &[Query, Key, Value]).grouped(),
    rule("self_attention.q_layernorm", &[QueryNorm]),
    rule("self_attention.k_layernorm", &[KeyNorm]),
    rule("self_attention.linear_q_proj", &[DirectQuery]),
    rule("self_attention.linear_q_down_proj", &[QueryDown]).divided(Division::Rows),
    rule("self_attention.q_layernorm", &[QueryDownNorm]),
    rule("self_attention.linear_q_up_proj", &[QueryUp]),
    rule("self_attention.linear_kv_down_proj", &[KvDown]).divided(Division::Rows),
    rule("self_attention.kv_layernorm", &[KvDownNorm]),
    rule("self_attention.linear_kv_up_proj", &[KvUp]),
    rule("pre_mlp_layernorm", &[MlpNorm]),
    rule("mlp.linear_fc1", &[Gate, Up]),
    rule("mlp.linear_fc2", &[Down]),
    rule("mlp.router", &[Router]),
    rule("mlp.router.expert_bias", &[RouterBias]).bare(),
    rule("mlp.shared_experts.linear_fc1", &[SharedGate, SharedUp]),
    rule("mlp.shared_experts.linear_fc2", &[SharedDown]),
    rule("decoder.final_layernorm", &[FinalNorm]),
    rule("output_layer", &[Head]),
];

const RANK_EXPERTS: &[KeyRule] = &[
    legacy(rule("mlp.experts.weight1", EXPERT_GATE_UP)),
    legacy(rule("mlp.experts.weight2", &[ExpertDown])),
    rule("mlp.experts.linear_fc1.{P}{E}", EXPERT_GATE_UP).under(Te),
    rule("mlp.experts.linear_fc2.{P}{E}", &[ExpertDown]).under(Te),
    rule("mlp.experts.local_experts.{E}.linear_fc1", EXPERT_GATE_UP),
    rule("mlp.experts.local_experts.{E}.linear_fc2", &[ExpertDown]),
];

const fn legacy(rule: KeyRule) -> KeyRule {
    rule.bare().transposed().reshaped().under(LegacyGrouped)
}

const DIST_EXPERTS: &[KeyRule] = &[
    rule("mlp.experts.experts.linear_fc1", EXPERT_GATE_UP),
    rule("mlp.experts.experts.linear_fc2", &[ExpertDown]),
];

/// What `singleton_local_shards` saves in place of fused and stacked tensors.
const DIST_SINGLETONS: &[KeyRule] = &[
    rule("mlp.linear_fc1.{P}_w", &[Gate]),
    rule("mlp.linear_fc1.{P}_v", &[Up]),
    rule("mlp.shared_experts.linear_fc1.{P}_w", &[SharedGate]),
    rule("mlp.shared_experts.linear_fc1.{P}_v", &[SharedUp]),
    rule("mlp.experts.experts.{E}.linear_fc1.{P}_w", &[ExpertGate]),
    rule("mlp.experts.experts.{E}.linear_fc1.{P}_v", &[ExpertUp]),
    rule("mlp.experts.experts.{E}.linear_fc2", &[ExpertDown]),
];

/// The rules of rank files come first, so those of `torch_dist` are only ever read.
pub(super) fn rules() -> Vec<KeyRule> {
    let numbered = [
        TRANSFORMER_ENGINE,
        LOCAL,
        RANK_EXPERTS,
        DIST_EXPERTS,
        DIST_SINGLETONS,
    ];
    let mut rules = spelled_out(&numbered, "decoder.layers.{L}.");
    let stacked = spelled_out(
        &[TRANSFORMER_ENGINE, LOCAL, DIST_EXPERTS],
        "decoder.layers.",
    );
    rules.extend(stacked.into_iter().filter(KeyRule::has_layer_axis));
    rules
}
