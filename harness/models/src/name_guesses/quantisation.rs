//! Recognises quantised weights, and the tensors that quantisers store beside them.

use super::last_component;

/// The names under which quantisers store the `weight` of a linear layer.
const PACKED_WEIGHTS: &[&str] = &[
    "qweight",
    "weight_packed",
    "W_q",
    "q_weight",
    "weight._data",
];

/// Returns whether a tensor's name says that it is a weight in a quantiser's packed form.
pub fn is_packed_weight(name: &str) -> bool {
    PACKED_WEIGHTS.contains(&last_component(name)) || name.ends_with("proj_blocks")
}

/// Returns the name that a packed weight has when it is not quantised, or `None` for any other tensor.
pub fn unpacked_name(name: &str) -> Option<String> {
    if let Some(stem) = name.strip_suffix("proj_blocks") {
        return Some(format!("{stem}proj"));
    }
    let mut modules = PACKED_WEIGHTS
        .iter()
        .filter_map(|ending| name.strip_suffix(ending));
    let module = modules.find(|module| module.ends_with('.'))?;
    Some(format!("{module}weight"))
}

/// Returns the start that the names of a quantised weight's scales share with the weight's own name.
pub fn scale_stem(name: &str) -> &str {
    let endings = PACKED_WEIGHTS.iter().chain(&["weight", "_blocks"]);
    let mut stems = endings.filter_map(|ending| name.strip_suffix(ending));
    stems.next().unwrap_or(name)
}

/// Returns whether the rest of a name, after a weight's [`scale_stem`], names a scale of that weight.
pub fn is_weight_scale(ending: &str) -> bool {
    let of_activations = ["input", "output", "act", "k_scale", "v_scale", "q_scale"];
    let is_scale = ["scale", "absmax", "SCB"]
        .iter()
        .any(|word| ending.contains(word));
    is_scale && !of_activations.iter().any(|word| ending.contains(word))
}

/// Returns whether a tensor is a scale, a zero point or other data that a quantiser stores beside a weight.
pub fn is_quantisation_data(name: &str) -> bool {
    let words = [
        "scale",
        "absmax",
        "amax",
        "SCB",
        "zero",
        "g_idx",
        "quant_map",
        "weight_shape",
        "weight_format",
    ];
    let last = last_component(name);
    words.iter().any(|word| last.contains(word))
        || last == "biases"
        || name.contains(".quant_state")
}
