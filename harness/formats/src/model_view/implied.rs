//! What Megatron's `args` and Meta's `params.json` say of the model.

use reshardcheck_models::{ModelConfig, Module, Size, Sizes};
use serde_json::{Map, Value};

use super::findings::ViewError;
use crate::opened::Opened;

/// The config that they amount to. `None` if the part has neither, or if they lack a size.
pub fn implied_config(opened: &Opened) -> Option<ModelConfig> {
    from_megatron(&opened.args).or_else(|| from_meta(opened))
}

fn from_megatron(args: &Map<String, Value>) -> Option<ModelConfig> {
    let count = |name: &str| args.get(name)?.as_u64();
    let is_set = |name: &str| args.get(name) == Some(&Value::Bool(true));
    let heads = count("num_attention_heads")?;
    let hidden = count("hidden_size")?;
    let width = count("ffn_hidden_size")?;
    let expert_width = count("moe_ffn_hidden_size").unwrap_or(width);
    let has_groups = args.get("group_query_attention") != Some(&Value::Bool(false));
    let model_type = match (count("num_experts").is_some(), is_set("qk_layernorm")) {
        _ if is_set("multi_latent_attention") => "deepseek_v3",
        (true, true) => "qwen3_moe",
        (true, false) => "mixtral",
        (false, true) => "qwen3",
        _ if !is_set("swiglu") => "gpt2",
        _ if is_set("add_qkv_bias") && !is_set("add_bias_linear") => "qwen2",
        _ => "llama",
    };
    let pattern = args.get("moe_layer_freq").and_then(Value::as_array);
    let layers = (0u64..).zip(pattern.into_iter().flatten());
    let dense: Vec<u64> = layers
        .filter(|(_, kind)| **kind == 0)
        .map(|(layer, _)| layer)
        .collect();
    let head_dim = if model_type == "deepseek_v3" {
        "qk_head_dim"
    } else {
        "kv_channels"
    };

    let mut sizes = Sizes::default();
    for (size, value) in [
        (Size::Layers, count("num_layers")),
        (Size::Hidden, Some(hidden)),
        (Size::Heads, Some(heads)),
        (
            Size::KvHeads,
            count("num_query_groups")
                .filter(|_| has_groups)
                .or(Some(heads)),
        ),
        (Size::HeadDim, count(head_dim).or(hidden.checked_div(heads))),
        (
            Size::Intermediate,
            Some(if model_type == "mixtral" {
                expert_width
            } else {
                width
            }),
        ),
        (
            Size::Vocabulary,
            count("vocab_size").or(count("padded_vocab_size")),
        ),
        (Size::Positions, count("max_position_embeddings")),
        (Size::Experts, count("num_experts")),
        (Size::ExpertWidth, Some(expert_width)),
        (
            Size::SharedExperts,
            count("moe_shared_expert_intermediate_size")
                .and_then(|all| all.checked_div(expert_width)),
        ),
        (Size::DenseLayers, Some(dense.len() as u64)),
        (Size::QueryRank, count("q_lora_rank")),
        (Size::KvRank, count("kv_lora_rank")),
        (Size::RopeDim, count("qk_pos_emb_head_dim")),
        (Size::ValueDim, count("v_head_dim")),
    ] {
        sizes[size] = value.unwrap_or(0);
    }
    let mut flags = Map::new();
    flags.insert(
        "tie_word_embeddings".to_owned(),
        (!is_set("untie_embeddings_and_output_weights")).into(),
    );
    if model_type == "llama" {
        for field in ["attention_bias", "mlp_bias"] {
            flags.insert(field.to_owned(), is_set("add_bias_linear").into());
        }
    } else if model_type == "qwen3_moe" {
        flags.insert("mlp_only_layers".to_owned(), dense.into());
    }
    ModelConfig::new(model_type, &sizes, &flags).ok()
}

/// The vocabulary and the MLP's width come from the tensors, since `params.json` need not give them.
fn from_meta(opened: &Opened) -> Option<ModelConfig> {
    let count = |name: &str| opened.args.get(name)?.as_u64();
    let rows = |name: &str| {
        let tensor = opened
            .checkpoint
            .tensors
            .iter()
            .find(|tensor| tensor.name == name)?;
        tensor.shape.first().copied()
    };
    let hidden = count("dim")?;
    let heads = count("n_heads")?;
    let sizes = Sizes::default()
        .with(Size::Layers, count("n_layers")?)
        .with(Size::Hidden, hidden)
        .with(Size::Heads, heads)
        .with(Size::KvHeads, count("n_kv_heads").unwrap_or(heads))
        .with(Size::HeadDim, hidden.checked_div(heads)?)
        .with(Size::Intermediate, rows("layers.0.feed_forward.w1.weight")?)
        .with(Size::Vocabulary, rows("tok_embeddings.weight")?);
    ModelConfig::new("llama", &sizes, &Map::new()).ok()
}

/// Fails on the flags under which Megatron's numbers are not Hugging Face's.
pub(super) fn megatron_pairs_rotary_rows(
    opened: &Opened,
    config: &ModelConfig,
) -> Result<bool, ViewError> {
    let is_set = |flag: &str| opened.args.get(flag) == Some(&Value::Bool(true));
    let mut shifted_norms = ["apply_layernorm_1p", "layernorm_zero_centered_gamma"].into_iter();
    if let Some(flag) = shifted_norms.find(|flag| is_set(flag)) {
        return Err(ViewError::OtherMeaning { flag });
    }
    let flag = "rotary_interleaved";
    let rotated = opened
        .args
        .get("rotary_percent")
        .and_then(Value::as_f64)
        .unwrap_or(1.0);
    let rotates_whole_heads = rotated >= 1.0
        && config.has_module(Module::Key)
        && config.size(Size::HeadDim).is_multiple_of(2);
    if is_set(flag) && !rotates_whole_heads {
        return Err(ViewError::OtherMeaning { flag });
    }
    Ok(is_set(flag))
}
