//! The order of the modules in Megatron's GPT model, as far as it is needed to tell equal weights apart.
//!
//! Norms start as ones, and in bfloat16 stay so for many steps. A tied head equals the embedding.

use reshardcheck_core::Region;

/// The ends of the names of a layer's norms, in the order of the model. A norm has one name in Megatron's own layers
/// and another in Transformer Engine's.
const NORMS: [&str; 9] = [
    "input_layernorm.weight",
    "linear_qkv.layer_norm_weight",
    "q_layernorm.weight",
    "linear_q_up_proj.layer_norm_weight",
    "k_layernorm.weight",
    "kv_layernorm.weight",
    "linear_kv_up_proj.layer_norm_weight",
    "pre_mlp_layernorm.weight",
    "linear_fc1.layer_norm_weight",
];

/// A part of the model. The parts are registered in this order, whichever layers they are built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ModelPart {
    Embedding,
    Layer { number: u64, is_mlp: bool },
    FinalNorm,
    Head,
}

impl ModelPart {
    /// Returns the part that a region of a weight is in. A name without a layer's number stacks all layers.
    pub(super) fn of(name: &str, region: &Region) -> Option<Self> {
        let name = name.strip_prefix("model.").unwrap_or(name);
        let name = name.strip_prefix("language_model.").unwrap_or(name);
        match name {
            "embedding.word_embeddings.weight" => Some(Self::Embedding),
            "decoder.final_layernorm.weight" => Some(Self::FinalNorm),
            "output_layer.weight" => Some(Self::Head),
            _ => {
                let in_layers = name.strip_prefix("decoder.layers.")?;
                let named = in_layers.split_once('.')?.0.parse().ok();
                Some(Self::Layer {
                    number: named.or(region.offset.first().copied())?,
                    is_mlp: in_layers.contains("mlp"),
                })
            }
        }
    }

    /// Returns the position of a weight within this part, if it is known.
    pub(super) fn position_of(self, name: &str) -> Option<usize> {
        let is_named = |norm: &&str| name.strip_suffix(norm).is_some_and(|it| it.ends_with('.'));
        match self {
            Self::Layer { .. } => NORMS.iter().position(is_named),
            _ => Some(0),
        }
    }
}
