//! The models whose tensors are ordinary, and whose settings or surroundings catch a converter's assumptions.

use reshardcheck_case::Surroundings;
use reshardcheck_models::Size::*;
use serde_json::{Value, json};

use super::specimen::{Specimen, specimen};

pub(super) fn specimens() -> Vec<Specimen> {
    [folders(), megatron_flags(), config_fields()]
        .into_iter()
        .flatten()
        .collect()
}

fn folders() -> Vec<Specimen> {
    vec![
        specimen("llama", "rollback")
            .because("the tracker file names an older step than the newest folder")
            .surrounded_by(Surroundings::NewerStep)
            .exported(&[
                "megatron:tp=2",
                "megatron:pp=2,te",
                "hf:dp=2,zero2",
                "hf:dp=2,zero3",
            ]),
        specimen("llama", "reexport")
            .because("the output folder holds an earlier export in one file")
            .surrounded_by(Surroundings::EarlierExport)
            .exported(&["megatron:tp=2,te", "meta:tp=2", "hf:dp=2", "hf:dp=2,zero3"]),
        specimen("llama", "leftovers")
            .because("the output folder holds an earlier export in numbered files")
            .surrounded_by(Surroundings::EarlierShardedExport)
            .exported(&["megatron:tp=2,te", "meta:tp=2", "hf:dp=2", "hf:dp=2,zero3"]),
        specimen("llama", "again")
            .because("its neighbour has the same config, but other values and other ranks")
            .wide_heads()
            .sized(&[(KvHeads, 4), (Layers, 1)])
            .exported(&["megatron:tp=2,te", "megatron:tp=4,te", "hf:dp=2", "hf:dp=4"])
            .loaded(&[
                "megatron:tp=2,te",
                "megatron:tp=4,te",
                "vllm:tp=2",
                "vllm:tp=4",
            ]),
        specimen("llama", "headless")
            .because("the target wants a head, and the tied source has only the embedding")
            .tied()
            .loaded(&["meta:tp=2", "megatron:pp=2"]),
    ]
}

fn megatron_flags() -> Vec<Specimen> {
    vec![
        specimen("llama", "")
            .because("rotary_interleaved puts the two rows of each rotary pair side by side")
            .exported(&[
                "megatron:tp=2,rotary_interleaved",
                "megatron:tp=4,te,rotary_interleaved",
            ]),
        specimen("qwen2", "")
            .because("rotary_interleaved reorders the biases of q and k with their weights")
            .exported(&["megatron:tp=2,te,rotary_interleaved"]),
        specimen("llama", "centered")
            .because("layernorm_zero_centered_gamma stores each norm minus one")
            .surrounded_by(Surroundings::ZeroCenteredNorms)
            .exported(&["megatron:tp=2,te"]),
        specimen("llama", "")
            .because("a HybridModel gives attention and the MLP a layer number each")
            .exported(&["megatron:tp=2,pp=2,te,hybrid"]),
        specimen("llama", "nogqa")
            .because("num_query_groups has no effect without group_query_attention")
            .sized(&[(KvHeads, 4)])
            .surrounded_by(Surroundings::UnusedQueryGroups)
            .exported(&["megatron", "megatron:tp=2,te"]),
    ]
}

/// Llama 3.1's rotary scaling. Megatron can set only the factor, and Meta's files not even that.
fn llama3_scaling(factor: f64) -> Value {
    json!({
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    })
}

/// Returns a Llama whose vocabulary has room for all single bytes and for Llama 3's 256 special tokens.
fn llama3(tag: &'static str) -> Specimen {
    specimen("llama", tag)
        .sized(&[(Vocabulary, 520), (Heads, 8), (KvHeads, 4), (HeadDim, 4)])
        .of("bfloat16")
}

fn config_fields() -> Vec<Specimen> {
    let long_context = |tag, factor| {
        specimen("llama", tag)
            .because("the rotary frequencies are scaled, which no tensor shows")
            .with("rope_scaling", llama3_scaling(factor))
            .with("max_position_embeddings", 65_536)
    };
    vec![
        long_context("scaled", 16.0)
            .both_ways(&["megatron:tp=2,te"])
            .exported(&["hf:dp=2"]),
        long_context("long", 8.0).exported(&["meta:tp=2"]),
        llama3("llama3")
            .because("the vocabulary is that of a tiktoken file with Llama 3's special tokens")
            .exported(&["meta", "meta:tp=2", "meta:tp=4"]),
        llama3("llama31")
            .because("the tokenizer is Llama 3's, and the rotary frequencies are scaled")
            .with("rope_scaling", llama3_scaling(8.0))
            .with("max_position_embeddings", 131_072)
            .exported(&["meta:tp=2"]),
        llama3("llama32")
            .because("the tokenizer is Llama 3's, the scaling is stronger, and the head is tied")
            .with("rope_scaling", llama3_scaling(32.0))
            .with("max_position_embeddings", 131_072)
            .tied()
            .exported(&["meta", "meta:tp=2"]),
        specimen("llama", "gelu")
            .because("the activation is not SiLU, which no tensor shows")
            .with("hidden_act", "gelu")
            .exported(&["hf:dp=2", "hf:dp=2,zero2"]),
        specimen("gpt2", "relu2")
            .because("the activation is a squared ReLU, which no tensor shows")
            .with("activation_function", "relu2")
            .exported(&["megatron:tp=2"]),
        specimen("mixtral", "window")
            .because("attention has a sliding window, which no tensor shows")
            .with("sliding_window", 5)
            .exported(&["megatron:ep=2,te", "hf:dp=2"]),
        specimen("phi3", "partial")
            .because("only a part of each head is rotated, which no tensor shows")
            .with("partial_rotary_factor", 0.75)
            .exported(&["megatron:tp=2,te", "hf:dp=2"]),
        specimen("deepseek_v3", "grouped")
            .because("the router chooses among groups of experts, which no tensor shows")
            .sized(&[(KvHeads, 4), (Vocabulary, 56), (Experts, 12)])
            .with("n_group", 3)
            .with("topk_group", 2)
            .with("num_experts_per_tok", 4)
            .exported(&["megatron:ep=2,te", "hf:dp=2"]),
    ]
}
