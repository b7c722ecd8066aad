//! The order in which a model of transformers lists its parameters. A safetensors file sorts its
//! tensors by name, so it does not show this order.

use reshardcheck_models::{Arrangement, Convention, ModelConfig, Variant, arrange};

// Each list has the names of a model's modules and parameters. Of two with one parent, the one that
// comes first in the list comes first in the model.
const DECODER_START: &str = "model embed_tokens layers linear_attn dt_bias A_log conv1d in_proj_qkvz \
    in_proj_ba self_attn sinks q_proj q_a_proj q_a_layernorm q_b_proj kv_a_proj_with_mqa kv_a_layernorm \
    kv_b_proj k_proj v_proj o_proj qkv_proj q_norm k_norm mlp router gate_proj gate_up_proj \
    gate_up_proj_bias up_proj down_proj down_proj_bias";
const DECODER_END: &str = "shared_expert shared_experts shared_expert_gate input_layernorm \
    post_attention_layernorm pre_feedforward_layernorm post_feedforward_layernorm norm out_proj lm_head";
const GPT2: &str = "transformer wte wpe h ln_1 attn c_attn c_fc ln_2 mlp c_proj ln_f lm_head";
const GPT_NEOX: &str = "gpt_neox embed_in layers input_layernorm post_attention_layernorm attention \
    query_key_value dense mlp dense_h_to_4h dense_4h_to_h final_layer_norm lm_head embed_out";

/// One parameter of a model in memory.
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) shape: Vec<u64>,
}

fn names_in_order(model_type: &str) -> Option<Vec<&'static str>> {
    let lists: &[&str] = match model_type {
        "mixtral" | "qwen2_moe" | "qwen3_next" => &[DECODER_START, "gate experts", DECODER_END],
        "deepseek_v2" | "deepseek_v3" | "gemma2" | "gemma3_text" | "glm4_moe" | "gpt_oss"
        | "llama" | "mistral" | "olmo2" | "phi3" | "qwen2" | "qwen3" | "qwen3_moe" => {
            &[DECODER_START, "experts gate", DECODER_END]
        }
        "gpt2" => &[GPT2],
        "gpt_neox" => &[GPT_NEOX],
        _ => return None,
    };
    let names = lists.iter().flat_map(|list| list.split_whitespace());
    Some(names.chain(["weight", "bias"]).collect())
}

/// Lists the parameters as `named_parameters()` does, or gives `None` if their order is not known.
pub(super) fn named_parameters(config: &ModelConfig) -> Option<Vec<Parameter>> {
    let order = names_in_order(config.model_type())?;
    let mut in_memory = Arrangement::whole(Convention::Hf);
    in_memory.variants.insert(Variant::Stacked);
    let files = arrange(config, &in_memory)
        .or_else(|_| arrange(config, &Arrangement::whole(Convention::Hf)));
    let mut parameters = Vec::new();
    for tensor in files.ok()?.into_iter().next()?.tensors {
        let weight = &config.weights()[tensor.weight];
        let is_tied_head = config.is_tied() && tensor.key == config.head_name();
        if weight.is_buffer() || weight.is_prediction || is_tied_head {
            continue;
        }
        let position = |word: &str| {
            word.parse()
                .ok()
                .or(order.iter().position(|&name| name == word))
        };
        let key: Vec<usize> = tensor.key.split('.').map(position).collect::<Option<_>>()?;
        parameters.push((
            key,
            Parameter {
                name: tensor.key,
                shape: tensor.shape,
            },
        ));
    }
    parameters.sort_by(|a, b| a.0.cmp(&b.0));
    Some(
        parameters
            .into_iter()
            .map(|(_, parameter)| parameter)
            .collect(),
    )
}

/// Whether `Trainer` applies weight decay to a parameter. It exempts biases and norms, which it tells
/// by their names or by the class `LayerNorm`, as GPT-2's `ln_1` has.
pub(super) fn has_weight_decay(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_norm = |word: &str| word == "norm" || word.ends_with("_norm") || word.starts_with("ln_");
    !["bias", "layernorm", "rmsnorm"]
        .iter()
        .any(|mark| name.contains(mark))
        && !name.split('.').any(is_norm)
}
