//! Recognises a transformer's modules by the names that frameworks give them.

use super::{has_component, last_component};

/// The modules that `torch.compile`, FSDP and activation checkpointing put anywhere in a name.
const WRAPPERS: &[&str] = &[
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
];
const EMBEDDINGS: &[&str] = &[
    "embed_tokens",
    "wte",
    "word_embeddings",
    "embed_in",
    "tok_embeddings",
];
const HEADS: &[&str] = &["lm_head", "embed_out", "output_layer"];
const TASK_HEADS: &[&str] = &["score", "classifier", "qa_outputs", "v_head", "value_head"];

/// Parts of the names of modules that, by design, only some layers have.
const OCCASIONAL_MODULES: &[&str] = &[
    "relative_attention_bias",
    "rel_pos",
    "rel_attn",
    "downsampl",
    "upsampl",
    "shortcut",
    "skip",
    "pre_ln",
    "ln0",
];

/// Parts of the names of the towers and heads that stand beside a language model's own layers.
const SIDE_TOWERS: &[&str] = &[
    "vision",
    "visual",
    "image",
    "audio",
    "projector",
    "connector",
    "perceiver",
    "qformer",
    "mtp",
];

/// The kinds of module that a name can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuessedModule {
    QueryKeyOrValue,
    FusedQkv,
    GateOrUp,
    FusedGateUp,
    /// The token embedding or the head.
    Vocabulary,
}

/// Returns the kind of module that one component of a name stands for.
pub fn module_of_word(word: &str) -> Option<GuessedModule> {
    match word {
        "q_proj" | "k_proj" | "v_proj" | "wq" | "wk" | "wv" | "query" | "key" | "value" => {
            Some(GuessedModule::QueryKeyOrValue)
        }
        "qkv_proj" | "linear_qkv" | "wqkv" | "query_key_value" | "c_attn" => {
            Some(GuessedModule::FusedQkv)
        }
        "gate_proj" | "up_proj" | "w1" | "w3" => Some(GuessedModule::GateOrUp),
        "gate_up_proj" | "linear_fc1" | "w13" | "w13_weight" => Some(GuessedModule::FusedGateUp),
        _ if EMBEDDINGS.contains(&word) || HEADS.contains(&word) => Some(GuessedModule::Vocabulary),
        _ => None,
    }
}

/// Returns the kind of module that a tensor belongs to.
pub fn guess_module(name: &str) -> Option<GuessedModule> {
    // Transformer Engine keeps a norm under the linear layer that follows it.
    if name.contains("layer_norm") {
        return None;
    }
    name.rsplit('.').take(2).find_map(module_of_word)
}

/// Returns whether a tensor lies anywhere inside an attention module.
pub fn is_attention(name: &str) -> bool {
    name.contains("attn") || name.contains("attention")
}

/// Returns whether a tensor is the matrix of a token embedding. T5 and BART call theirs `shared`.
pub fn is_embedding(name: &str) -> bool {
    module_of_weight(name).is_some_and(|module| module == "shared" || EMBEDDINGS.contains(&module))
}

/// Returns whether a tensor is the matrix of a language model's head.
pub fn is_head(name: &str) -> bool {
    name == "output.weight" || module_of_weight(name).is_some_and(|module| HEADS.contains(&module))
}

fn module_of_weight(name: &str) -> Option<&str> {
    name.strip_suffix(".weight").map(last_component)
}

/// Returns whether a tensor belongs to a head that classifies, answers or scores, and so predicts no tokens.
pub fn is_task_head(name: &str) -> bool {
    has_component(name, |word| TASK_HEADS.contains(&word))
}

/// Returns whether a tensor belongs to a LoRA or IA3 adapter.
pub fn is_adapter(name: &str) -> bool {
    has_component(name, |word| {
        word.starts_with("lora") || word.ends_with("_lora") || word.starts_with("ia3_")
    })
}

/// Returns whether a tensor belongs to a module that, by design, only some layers have.
pub fn is_occasional_module(name: &str) -> bool {
    OCCASIONAL_MODULES.iter().any(|word| name.contains(word))
}

/// Returns whether a tensor belongs to a vision or audio tower, a projector or a prediction layer.
pub fn is_side_tower(name: &str) -> bool {
    SIDE_TOWERS.iter().any(|word| name.contains(word))
}

/// Returns a name without the wrappers that training puts around single modules.
pub fn unwrapped(name: &str) -> String {
    let mut components: Vec<&str> = name.split('.').collect();
    components.retain(|word| !WRAPPERS.contains(word));
    components.join(".")
}
