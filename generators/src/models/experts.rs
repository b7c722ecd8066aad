//! The mixtures of experts.

use reshardcheck_models::Size::*;
use serde_json::{Value, json};

use super::specimen::{Specimen, specimen};

pub(super) fn specimens() -> Vec<Specimen> {
    [mixtral, qwen3_moe, deepseek_v3]
        .iter()
        .flat_map(|group| group())
        .collect()
}

fn mixtral() -> Vec<Specimen> {
    vec![
        specimen("mixtral", "")
            .because("w1, w3 and w2 are gate, up and down, and head_dim is null")
            .with("head_dim", Value::Null)
            .both_ways(&["megatron:tp=2", "megatron:ep=2,te", "megatron:tp=2,ep=2,te"])
            .both_ways(&["megatron:tp=2,ep=4,etp=1", "megatron:tp=4,ep=2,etp=2,te"])
            .exported(&["megatron:tp=4,etp=2", "megatron:tp=4,ep=4,etp=2"])
            .exported(&[
                "megatron:tp=2,ep=2",
                "megatron:tp=2,pp=2,ep=2",
                "megatron:pp=2",
            ])
            .exported(&["hf", "hf:dp=3", "hf:stacked", "hf:dp=3,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"])
            .route("megatron:ep=4,te", "megatron:tp=2,ep=2,te"),
        specimen("mixtral", "wide")
            .because("vLLM stacks the experts, and cuts each or the stack")
            .wide_heads()
            .both_ways(&["vllm:tp=2", "vllm:tp=2,ep=2"])
            .loaded(&["vllm:tp=4"])
            .route("megatron:tp=2,ep=2,te", "vllm:tp=2,ep=2"),
        specimen("mixtral", "many")
            .because("expert 10 sorts before expert 2 as text")
            .narrow()
            .wide_heads()
            .sized(&[(Experts, 12), (Layers, 1), (Intermediate, 6)])
            .both_ways(&["megatron", "vllm"])
            .exported(&["megatron:ep=3,te"]),
        specimen("mixtral", "square")
            .because("each expert is square, and there are as many as layers")
            .narrow()
            .sized(&[(Experts, 2), (Intermediate, 12)])
            .both_ways(&["megatron:tp=2,te"])
            .exported(&["hf:stacked"]),
    ]
}

fn qwen3_moe() -> Vec<Specimen> {
    vec![
        specimen("qwen3_moe", "")
            .because("experts have a width of their own, and ranks of their own")
            .sized(&[(Hidden, 20)])
            .both_ways(&["megatron:tp=2,ep=2,etp=1,te", "megatron:tp=2,pp=2,ep=2,te"])
            .both_ways(&["torchtitan", "torchtitan:dp=2", "torchtitan:dp=5"])
            .exported(&[
                "megatron:ep=2",
                "megatron:tp=4,ep=2,etp=2",
                "megatron:tp=2,etp=1",
                "megatron:tp=2,ep=4,etp=1,te",
            ])
            .exported(&["hf", "hf:dp=2", "hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
        specimen("qwen3_moe", "wide")
            .because("vLLM saves the router among the experts")
            .wide_heads()
            .both_ways(&["vllm:tp=2", "vllm:tp=4,ep=4"])
            .loaded(&["vllm:tp=2,pp=2,ep=2"]),
        specimen("qwen3_moe", "many")
            .because("each rank has more than ten experts")
            .narrow()
            .sized(&[(Experts, 24), (Layers, 1)])
            .both_ways(&["megatron:ep=2,te", "torchtitan:dp=2"])
            .exported(&["megatron:ep=2", "megatron:ep=12", "hf:stacked"])
            .loaded(&["hf:stacked"]),
        specimen("qwen3_moe", "mixed")
            .because("some layers are dense")
            .narrow()
            .sized(&[(Layers, 4), (Experts, 2)])
            .with("mlp_only_layers", json!([0, 3]))
            .both_ways(&["megatron:pp=2,ep=2,te"])
            .exported(&["megatron:tp=2"]),
        specimen("qwen3_moe", "stages")
            .because("virtual stages and experts are both renumbered")
            .narrow()
            .sized(&[(Layers, 4)])
            .of("bfloat16")
            .tied()
            .exported(&["megatron:pp=2,vpp=2,ep=2,te"]),
        specimen("qwen3_moe", "square")
            .because("gate and up together are as wide as the model")
            .narrow()
            .sized(&[(ExpertWidth, 6), (Layers, 1)])
            .exported(&["hf:dp=2,stacked", "megatron:ep=2", "torchtitan"]),
    ]
}

fn deepseek_v3() -> Vec<Specimen> {
    vec![
        specimen("deepseek_v3", "")
            .because("attention is latent, the first layer dense, and some experts shared")
            .sized(&[(KvHeads, 4), (SharedExperts, 3), (Vocabulary, 56)])
            .both_ways(&["megatron:tp=2,te", "megatron:tp=2,pp=2,ep=2,etp=1,te"])
            .both_ways(&["torchtitan", "torchtitan:dp=2"])
            .exported(&["megatron:ep=2", "hf", "hf:dp=3", "hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
        specimen("deepseek_v3", "wide")
            .because("vLLM fuses and copies the two down projections")
            .sized(&[(KvHeads, 4), (Hidden, 16), (HeadDim, 16), (ValueDim, 32)])
            .sized(&[(RopeDim, 16), (KvRank, 48)])
            .both_ways(&["vllm:tp=2", "vllm:tp=2,ep=2"]),
        specimen("deepseek_v3", "direct")
            .because("the query has no low-rank pair")
            .sized(&[(KvHeads, 4), (QueryRank, 0), (RopeDim, 16), (KvRank, 48)])
            .both_ways(&["megatron:tp=2,te"])
            .exported(&["torchtitan:dp=2"])
            .loaded(&["vllm:tp=2"]),
        specimen("deepseek_v3", "bf16")
            .because("the router's bias is float32 among bfloat16 weights")
            .sized(&[(KvHeads, 4), (Vocabulary, 56)])
            .of("bfloat16")
            .both_ways(&["megatron:ep=2,te"])
            .exported(&["hf:dp=2"]),
        specimen("deepseek_v3", "buffer")
            .because("a cast of everything to the model's bfloat16 would round the router's bias")
            .sized(&[(KvHeads, 4), (Vocabulary, 56), (ExpertWidth, 16)])
            .of("bfloat16")
            .exported(&[
                "megatron:tp=2,te",
                "megatron:pp=2,ep=2,te",
                "torchtitan:dp=2",
            ])
            .exported(&["hf", "hf:dp=3,stacked"])
            .loaded(&["megatron:tp=2,te", "torchtitan:dp=2"]),
    ]
}
