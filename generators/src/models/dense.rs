//! The models without experts.

use reshardcheck_models::Size::*;
use reshardcheck_models::Weight;
use serde_json::Value;

use super::specimen::{Specimen, specimen};
use crate::values::Values;

pub(super) fn specimens() -> Vec<Specimen> {
    [llama_heads, llama_ends, llama_stages, qwen, others]
        .iter()
        .flat_map(|group| group())
        .collect()
}

fn llama_heads() -> Vec<Specimen> {
    vec![
        specimen("llama", "")
            .because("two query heads share each KV head")
            .both_ways(&["megatron", "megatron:tp=2", "megatron:tp=2,pp=2"])
            .both_ways(&["megatron:tp=2,te", "megatron:tp=4,te", "hf:dp=3"])
            .both_ways(&["meta", "meta:tp=2", "torchtitan", "torchtitan:dp=3"])
            .exported(&["hf", "hf:dp=2", "hf:dp=3,zero2", "hf:dp=3,zero3"])
            .exported(&["megatron:tp=4"])
            .loaded(&["hf:tp=2"])
            .route("megatron:tp=2,te", "megatron:tp=4,pp=2,te")
            .route("meta:tp=2", "torchtitan:dp=2")
            .route("hf:dp=4", "megatron:tp=2,te"),
        specimen("llama", "groups")
            .because("a rank holds several groups of three query heads")
            .sized(&[
                (Hidden, 72),
                (Heads, 12),
                (KvHeads, 4),
                (HeadDim, 6),
                (Layers, 1),
            ])
            .both_ways(&["megatron:tp=2,te", "meta:tp=2", "torchtitan:dp=2"])
            .loaded(&["hf:tp=4"]),
        specimen("llama", "mha")
            .because("the config has no count of KV heads, and three ranks cut it")
            .sized(&[(Hidden, 36), (Heads, 6), (HeadDim, 6), (Vocabulary, 51)])
            .with("num_key_value_heads", Value::Null)
            .both_ways(&["megatron:tp=3", "meta:tp=3"])
            .exported(&["meta:tp=3,llama2"])
            .loaded(&["hf:tp=3"]),
        specimen("llama", "mqa")
            .because("all query heads share one KV head")
            .wide_heads()
            .sized(&[(KvHeads, 1)])
            .both_ways(&["megatron:tp=2,te", "vllm:tp=2"]),
        specimen("llama", "wide")
            .because("head_dim is more than the hidden size over the heads")
            .wide_heads()
            .both_ways(&["megatron:tp=2,te", "torchtitan:dp=2"])
            .both_ways(&["vllm", "vllm:tp=2", "vllm:tp=4"])
            .route("megatron:tp=2,pp=2,te", "vllm:tp=4")
            .route("hf:dp=3", "vllm:tp=2")
            .route("vllm:tp=4", "vllm:tp=2"),
        specimen("llama", "eight")
            .because("vLLM gives each KV head to four ranks, or two heads to one")
            .wide_heads()
            .sized(&[(Heads, 8), (Layers, 1)])
            .both_ways(&["vllm:tp=8", "megatron:tp=8"]),
        specimen("llama", "square")
            .because("every matrix is square, so no shape shows an axis")
            .sized(&[(KvHeads, 4), (Intermediate, 32), (Vocabulary, 32)])
            .both_ways(&["megatron:tp=2", "meta:tp=2", "meta:tp=2,llama2"])
            .exported(&["torchtitan:dp=2", "hf:dp=2"]),
        specimen("llama", "biases")
            .because("biases are cut with rows, and copied with columns")
            .wide_heads()
            .with("attention_bias", true)
            .with("mlp_bias", true)
            .both_ways(&["megatron:tp=2,te", "vllm:tp=4"])
            .exported(&[
                "megatron:tp=4",
                "megatron:tp=2",
                "megatron:tp=2,pp=2,te",
                "vllm:tp=2",
            ])
            .loaded(&["hf:tp=2"]),
        specimen("llama", "bf16")
            .because("the weights are bfloat16")
            .of("bfloat16")
            .both_ways(&["megatron:tp=2,pp=2,te", "meta:tp=2"])
            .exported(&["hf:dp=4", "torchtitan:dp=2"]),
    ]
}

fn llama_ends() -> Vec<Specimen> {
    vec![
        specimen("llama", "tied")
            .because("the tied head is stored once, twice, or under one name")
            .tied()
            .both_ways(&["megatron:tp=2", "megatron:tp=2,pp=2,te", "torchtitan:dp=2"])
            .exported(&["hf", "hf:dp=3", "meta:tp=2", "hf:dp=2,zero3"])
            .loaded(&["hf:tp=2"]),
        specimen("llama", "padded")
            .because("the vocabulary's padding is wider than a rank")
            .wide_heads()
            .sized(&[(KvHeads, 4), (Vocabulary, 70), (Layers, 1)])
            .both_ways(&[
                "megatron:tp=4,vocab_multiple=32,te",
                "vllm:tp=2",
                "vllm:tp=4",
            ])
            .exported(&["megatron:tp=2,vocab_multiple=128"]),
        specimen("llama", "unpadded")
            .because("the vocabulary needs no padding")
            .wide_heads()
            .sized(&[(Vocabulary, 64), (Layers, 1)])
            .exported(&["megatron:tp=2"])
            .loaded(&["megatron:tp=2,te", "vllm:tp=2"]),
        specimen("llama", "ranks")
            .because("rank 10 sorts before rank 2 as text, and FSDP's last ranks hold nothing")
            .sized(&[(Hidden, 24), (Heads, 12), (KvHeads, 12), (HeadDim, 2)])
            .sized(&[(Intermediate, 36), (Vocabulary, 60), (Layers, 1)])
            .exported(&["hf:dp=11", "hf:dp=13", "hf:dp=11,zero3"])
            .exported(&["megatron:tp=12,vocab_multiple=1", "meta:tp=12"]),
    ]
}

fn llama_stages() -> Vec<Specimen> {
    vec![
        specimen("llama", "deep")
            .because("layer 10 sorts before layer 2 as text")
            .narrow()
            .sized(&[(Layers, 12)])
            .both_ways(&["megatron:te", "meta", "torchtitan"])
            .exported(&["hf", "hf:dp=2", "megatron:pp=2,layers=1+11"]),
        specimen("llama", "stages")
            .because("each stage, real or virtual, numbers its layers from 0")
            .narrow()
            .sized(&[(Layers, 12)])
            .both_ways(&["megatron:pp=3,te", "megatron:pp=2,vpp=3,te"])
            .exported(&["megatron:pp=3,vpp=2", "megatron:pp=2,vpp=2,layers=4+8"])
            .exported(&["megatron:pp=12"]),
        specimen("llama", "uneven")
            .because("stages have different numbers of layers")
            .narrow()
            .sized(&[(Layers, 6)])
            .exported(&[
                "megatron:tp=2,pp=2,layers=4+2,te",
                "megatron:pp=3,layers=1+3+2",
            ])
            .loaded(&["megatron:pp=3,layers=1+3+2,te"]),
        specimen("llama", "spare")
            .because("vLLM gives spare layers to the stages before the last")
            .narrow()
            .wide_heads()
            .sized(&[(Layers, 4)])
            .both_ways(&["vllm:pp=3", "vllm:tp=2,pp=2"]),
    ]
}

/// Makes each vector constant, at a value of its own.
fn constant_vectors(weight: &Weight, index: u64) -> Values {
    match weight.shape.len() {
        1 => Values::Repeat(vec![(1.0 + index as f32 / 64.0).to_bits().into()]),
        _ => Values::Weights,
    }
}

fn qwen() -> Vec<Specimen> {
    vec![
        specimen("qwen2", "")
            .because("q, k and v have biases, which are fused as the weights are")
            .both_ways(&["megatron:tp=2", "megatron:tp=2,pp=2,te", "megatron:tp=4,te"])
            .exported(&["hf", "hf:dp=3"])
            .loaded(&["hf:tp=2"]),
        specimen("qwen2", "tied")
            .because("the last virtual stage has a copy of the tied head")
            .narrow()
            .sized(&[(Layers, 4), (KvHeads, 1)])
            .tied()
            .both_ways(&["megatron:pp=2,vpp=2,te"])
            .exported(&["megatron:tp=2,pp=2,vpp=2", "hf:dp=2"]),
        specimen("qwen2", "wide")
            .because("the biases of a KV head are copied with it")
            .sized(&[(Hidden, 128), (HeadDim, 32), (Layers, 1)])
            .both_ways(&["vllm:tp=2", "vllm:tp=4"]),
        specimen("qwen2", "fresh")
            .because("norms and biases are constant, so their shards look like copies")
            .holding(constant_vectors)
            .exported(&["hf:dp=2", "megatron:tp=2"]),
        specimen("qwen3", "")
            .because("each head has a norm for q and k, and head_dim is its own size")
            .sized(&[(Hidden, 20)])
            .both_ways(&["megatron:tp=2", "megatron:tp=2,pp=2,te", "torchtitan:dp=2"])
            .exported(&["hf", "hf:dp=3", "megatron:tp=4,te"])
            .loaded(&["hf:tp=2"]),
        specimen("qwen3", "slim")
            .because("head_dim is less than the hidden size over the heads")
            .sized(&[(Hidden, 48), (HeadDim, 6), (Intermediate, 20)])
            .of("bfloat16")
            .both_ways(&["megatron:tp=2,te", "torchtitan"]),
        specimen("qwen3", "tied")
            .because("a tied model on one vLLM stage has only its head")
            .wide_heads()
            .tied()
            .both_ways(&["vllm:tp=2", "vllm:tp=4,pp=2", "torchtitan:dp=3"])
            .exported(&["megatron:tp=2,te"])
            .route("megatron:tp=2,pp=2,te", "vllm:tp=2"),
    ]
}

fn others() -> Vec<Specimen> {
    let wide = [(Hidden, 64), (Heads, 2), (HeadDim, 32)];
    vec![
        specimen("gpt2", "")
            .because("the linears are stored as [in, out], and q, k and v side by side")
            .sized(&wide)
            .both_ways(&["vllm", "vllm:tp=2", "megatron:tp=2"])
            .exported(&["hf", "hf:dp=3", "megatron:tp=2,pp=2,te", "megatron:tp=2,te"]),
        specimen("gpt2", "square")
            .because("the MLP is square too, so no shape shows a transposition")
            .sized(&wide)
            .sized(&[(Intermediate, 64), (Layers, 1)])
            .both_ways(&["vllm:tp=2", "megatron:te"]),
        specimen("gpt_neox", "")
            .because("q, k and v take turns, head by head")
            .sized(&[(Hidden, 128), (Layers, 1)])
            .both_ways(&["vllm", "vllm:tp=2"])
            .exported(&["hf", "hf:dp=3", "hf:dp=2,zero2"])
            .loaded(&["hf:tp=2"]),
        specimen("phi3", "")
            .because("transformers itself fuses q, k and v, and gate and up")
            .both_ways(&["megatron:tp=2,te"])
            .exported(&["hf", "hf:dp=3", "megatron:tp=4,pp=2"])
            .loaded(&["hf:tp=2"]),
        specimen("phi3", "wide")
            .because("tensors that are fused already are cut")
            .sized(&[(Hidden, 128), (HeadDim, 32), (Layers, 1)])
            .both_ways(&["vllm", "vllm:tp=2"]),
    ]
}
