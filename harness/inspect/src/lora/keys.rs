//! Takes apart the keys of an adapter's file.

use reshardcheck_models::name_guesses::unwrapped;

/// PEFT's loader matches only the keys that start with this.
pub(super) const PREFIX: &str = "base_model.model.";

/// What a key of an adapter holds.
#[derive(Debug, PartialEq)]
pub(super) enum Key<'a> {
    /// One of the tensors that LoRA adds to a module.
    Factor { module: &'a str, factor: Factor },
    /// A tensor that takes the place of the base's tensor of this name.
    Replacement(String),
    /// A tensor of a feature that is not checked, such as trainable tokens.
    Other,
    /// A key that PEFT passes over, because something stands before or around the model's own name.
    Misprefixed,
    /// A key that PEFT passes over, because it is spelled as in memory, with the adapter's name.
    Misnamed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Factor {
    /// The matrix with one row for each unit of the rank.
    A,
    /// The matrix with one column for each unit of the rank.
    B,
    EmbeddingA,
    EmbeddingB,
    Bias,
    /// DoRA's length of each output.
    Magnitude,
}

const ENDINGS: [(&str, Factor); 7] = [
    (".lora_A.weight", Factor::A),
    (".lora_B.weight", Factor::B),
    (".lora_embedding_A", Factor::EmbeddingA),
    (".lora_embedding_B", Factor::EmbeddingB),
    (".lora_B.bias", Factor::Bias),
    (".lora_magnitude_vector", Factor::Magnitude),
    (".lora_magnitude_vector.weight", Factor::Magnitude),
];

pub(super) fn parse_key(key: &str) -> Key<'_> {
    let Some(name) = key.strip_prefix(PREFIX) else {
        return Key::Misprefixed;
    };
    if name.starts_with(PREFIX) || name.starts_with("module.") || unwrapped(name) != name {
        return Key::Misprefixed;
    }
    for (ending, factor) in ENDINGS {
        if let Some(module) = name.strip_suffix(ending) {
            return Key::Factor { module, factor };
        }
    }
    let has_part = |wanted: &dyn Fn(&str) -> bool| name.split('.').any(wanted);
    if has_part(&|part| {
        part == "token_adapter" || part == "original_module" || part.starts_with("lora_velora")
    }) {
        return Key::Other;
    }
    if has_part(&|part| part.starts_with("lora_") || part == "modules_to_save") {
        return Key::Misnamed;
    }
    Key::Replacement(name.replace(".base_layer.", "."))
}
