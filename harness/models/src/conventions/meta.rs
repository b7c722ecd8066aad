//! The names of Meta's Llama releases, and of torchtitan, which began with them.

use crate::Variant::{Llama2, Unfused};
use crate::module::Module::*;
use crate::module::{Division, EXPERT_GATE_UP};
use crate::rule::{KeyRule, rule, spelled_out};

const LAYER: &str = "layers.{L}.";

const COMMON: &[KeyRule] = &[
    rule("tok_embeddings", &[Embedding]),
    rule("attention.wo", &[Output]),
    rule("feed_forward.w2", &[Down]),
    rule("attention_norm", &[AttentionNorm]),
    rule("ffn_norm", &[MlpNorm]),
    rule("norm", &[FinalNorm]),
];

const META: &[KeyRule] = &[
    rule("attention.wq", &[Query]),
    rule("attention.wk", &[Key]),
    rule("attention.wv", &[Value]),
    rule("feed_forward.w1", &[Gate]),
    rule("feed_forward.w3", &[Up]),
    rule("output", &[Head]),
];

const LLAMA2: &[KeyRule] = &[rule("tok_embeddings", &[Embedding])
    .divided(Division::Columns)
    .under(Llama2)];

/// What release 0.2 of torchtitan has beyond Meta's names.
const UNFUSED: &[KeyRule] = &[
    rule("attention.wkv_b", &[KvUp]),
    rule("moe.router.gate", &[Router]),
    rule("moe.expert_bias", &[RouterBias]).bare(),
    rule("moe.experts.w1", &[ExpertGate]).bare(),
    rule("moe.experts.w2", &[ExpertDown]).bare(),
    rule("moe.experts.w3", &[ExpertUp]).bare(),
    rule("moe.shared_experts.w1", &[SharedGate]),
    rule("moe.shared_experts.w2", &[SharedDown]),
    rule("moe.shared_experts.w3", &[SharedUp]),
];

const TORCHTITAN: &[KeyRule] = &[
    rule("attention.qkv_linear.wqkv", &[Query, Key, Value]).grouped(),
    rule("attention.q_norm", &[QueryNorm]),
    rule("attention.k_norm", &[KeyNorm]),
    rule("attention.wq", &[DirectQuery]),
    rule("attention.wq_a", &[QueryDown]),
    rule("attention.q_norm", &[QueryDownNorm]),
    rule("attention.wq_b", &[QueryUp]),
    rule("attention.wkv_a", &[KvDown]),
    rule("attention.kv_norm", &[KvDownNorm]),
    rule("attention.inner_attention.wkv_b", &[KvUp]),
    rule("feed_forward.w13", &[Gate, Up]).stacked(),
    rule("feed_forward.router.gate", &[Router]),
    rule("feed_forward.expert_bias_E", &[RouterBias]).bare(),
    rule("feed_forward.routed_experts.w13", EXPERT_GATE_UP).stacked(),
    rule("feed_forward.routed_experts.w2", &[ExpertDown]),
    rule("feed_forward.shared_experts.w13", &[SharedGate, SharedUp]).stacked(),
    rule("feed_forward.shared_experts.w2", &[SharedDown]),
    rule("lm_head", &[Head]),
];

pub(super) fn meta_rules() -> Vec<KeyRule> {
    spelled_out(&[LLAMA2, COMMON, META], LAYER)
}

pub(super) fn torchtitan_rules() -> Vec<KeyRule> {
    let old = spelled_out(&[META, UNFUSED], LAYER);
    let mut rules: Vec<KeyRule> = old.into_iter().map(|rule| rule.under(Unfused)).collect();
    rules.extend(spelled_out(&[COMMON, TORCHTITAN], LAYER));
    rules
}
