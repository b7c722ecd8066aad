//! The newer families, each with cases for what is peculiar to it.

use reshardcheck_models::Size::*;
use serde_json::json;

use super::specimen::{Specimen, specimen};

pub(super) fn specimens() -> Vec<Specimen> {
    [dense(), sparse(), hybrids(), with_vision()]
        .into_iter()
        .flatten()
        .collect()
}

fn dense() -> Vec<Specimen> {
    vec![
        specimen("mistral", "")
            .because("it has Llama's tensors, and a sliding window that only the config shows")
            .wide_heads()
            .with("sliding_window", 5)
            .trained_and_served()
            .exported(&["hf:dp=2"])
            .loaded(&["hf:tp=2"]),
        specimen("gemma2", "")
            .because("a layer has four norms, and post_attention_layernorm is not the MLP's")
            .wide_heads()
            .trained_and_served()
            .exported(&["megatron:pp=2,te", "hf:dp=2"])
            .loaded(&["hf:tp=2"]),
        specimen("gemma3_text", "")
            .because(
                "every norm is stored minus one, and two kinds of layer have a rotary base each",
            )
            .wide_heads()
            .trained_and_served()
            .exported(&["hf:dp=2"])
            .loaded(&["hf:tp=2"]),
        specimen("olmo2", "")
            .because("the norms of q and k span all heads, and each norm follows its block")
            .sized(&[(Hidden, 128), (HeadDim, 32), (Layers, 1)])
            .both_ways(&["vllm:tp=2"])
            .exported(&["hf:dp=2"])
            .loaded(&["hf:tp=2", "vllm:tp=4"]),
    ]
}

fn sparse() -> Vec<Specimen> {
    vec![
        specimen("qwen2_moe", "")
            .because("the shared expert has a width of its own, and a gate of one row")
            .sized(&[(Hidden, 128), (HeadDim, 32), (Layers, 1)])
            .both_ways(&["megatron:tp=2,ep=2,te", "vllm:tp=2"])
            .exported(&["hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
        specimen("deepseek_v2", "")
            .because("attention is latent, and the router has no bias")
            .sized(&[(KvHeads, 4), (Hidden, 16), (HeadDim, 16), (ValueDim, 32)])
            .sized(&[(RopeDim, 16), (KvRank, 48), (SharedExperts, 2)])
            .trained_and_served()
            .exported(&["hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
        specimen("glm4_moe", "")
            .because("q, k and v have biases and norms, and the first layer is dense")
            .wide_heads()
            .with("attention_bias", true)
            .with("use_qk_norm", true)
            .both_ways(&["megatron:tp=2,ep=2,te", "vllm:tp=2"])
            .exported(&["megatron:pp=2,te", "hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
        specimen("glm4_moe", "mtp")
            .because("a prediction layer is saved as one more layer of the decoder")
            .with("attention_bias", true)
            .with("num_nextn_predict_layers", 1)
            .both_ways(&["megatron:tp=2,pp=2,te"]),
        specimen("gpt_oss", "")
            .because("the experts are [in, out] with biases, and their gate and up alternate")
            .wide_heads()
            .trained_and_served()
            .both_ways(&["vllm:tp=2,ep=2"])
            .exported(&["megatron:ep=2,te", "hf:dp=2"])
            .loaded(&["hf:tp=2,ep=2"]),
        specimen("gpt_oss", "square")
            .because(
                "each expert is square, as in the real model, so no shape shows a transposition",
            )
            .wide_heads()
            .sized(&[(Intermediate, 16), (Layers, 1)])
            .both_ways(&["megatron:ep=2,te"])
            .loaded(&["vllm:tp=2"]),
    ]
}

fn hybrids() -> Vec<Specimen> {
    vec![
        specimen("qwen3_next", "")
            .because("each query head has a gate, and linear attention's projections take turns by key head")
            .wide_heads()
            .trained_and_served()
            .exported(&["megatron:tp=4,pp=2,ep=2,te", "megatron:tp=2,te,hybrid", "hf:dp=2,stacked"])
            .loaded(&["vllm:tp=4,ep=4", "hf:tp=2,ep=2,stacked"]),
        specimen("qwen3_next", "mtp")
            .because("the prediction layer is under mtp, where transformers does not load it")
            .with("mtp_num_hidden_layers", 1)
            .both_ways(&["megatron:tp=2,te"]),
        specimen("nemotron_h", "")
            .because("a rank holds its share of each of the five parts of Mamba's projection")
            .wide_heads()
            .sized(&[(Layers, 4)])
            .both_ways(&["megatron:tp=2,te"])
            .exported(&["megatron:tp=4,pp=2,ep=2,te", "hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
    ]
}

fn with_vision() -> Vec<Specimen> {
    vec![
        specimen("qwen2_5_vl", "")
            .because("the tower fuses q, k and v, and is saved under other names than it has in memory")
            .sized(&[(Hidden, 128), (HeadDim, 32), (Layers, 1)])
            .trained_and_served()
            .exported(&["hf:dp=2", "hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,stacked"]),
        specimen("qwen3_vl", "")
            .because("Megatron groups the tower's q, k and v by head, and vLLM cuts each of them")
            .wide_heads()
            .trained_and_served()
            .exported(&["megatron:tp=2,pp=2,te", "hf:dp=2"])
            .loaded(&["hf:tp=2"]),
        specimen("qwen3_vl_moe", "")
            .because("the experts are saved stacked")
            .wide_heads()
            .sized(&[(Layers, 1)])
            .both_ways(&["megatron:tp=2,ep=2,te", "vllm:tp=2"])
            .exported(&["hf:dp=2"])
            .loaded(&["hf:tp=2,ep=2"]),
        specimen("qwen3_vl_moe", "square")
            .because("gate and up together are as wide as the model, so no shape shows a transposition")
            .wide_heads()
            .sized(&[(Layers, 1), (ExpertWidth, 8)])
            .exported(&["megatron:ep=2,te", "hf:dp=2"])
            .loaded(&["vllm:tp=2", "hf:dp=2"]),
        specimen("qwen3_5", "")
            .because("linear attention has four projections, which Megatron and vLLM fuse")
            .wide_heads()
            .trained_and_served()
            .exported(&["hf:dp=2"])
            .loaded(&["hf:tp=2"]),
        specimen("qwen3_5", "mtp")
            .because("the prediction layer is under mtp, where transformers does not load it")
            .wide_heads()
            .with("mtp_num_hidden_layers", 1)
            .exported(&["megatron:tp=2,pp=2,te"]),
        specimen("qwen3_5_moe", "")
            .because("it has linear attention, a gated shared expert and a tower")
            .wide_heads()
            .both_ways(&["megatron:tp=2,ep=2,te", "vllm:tp=2,ep=2"])
            .exported(&["hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,ep=2,stacked"]),
        specimen("gemma3", "")
            .because("the projector is [in, out], and only the language model's norms are stored minus one")
            .wide_heads()
            .trained_and_served()
            .exported(&["hf:dp=2,stacked"])
            .loaded(&["hf:tp=2,stacked"]),
        specimen("llama4", "")
            .because("the experts are stacked and [in, out], and every other layer is dense")
            .wide_heads()
            .with("interleave_moe_layer_step", 2)
            .with("moe_layers", json!([1]))
            .with("layer_types", json!(["chunked_attention", "full_attention"]))
            .with("no_rope_layers", json!([1, 0]))
            .both_ways(&["vllm:tp=2"])
            .exported(&["hf:dp=2"])
            .loaded(&["vllm:tp=2,ep=2", "hf:dp=2"]),
    ]
}
