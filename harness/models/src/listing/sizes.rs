//! Looks at the sizes in a config of any architecture. Only the names of its fields say which are sizes.

use serde_json::{Map, Value};

use crate::error::ModelError;

/// Each row has the endings of some fields' names, and the largest value that is accepted for them.
const LIMITS: &[(&[&str], u64)] = &[
    (&["layers", "n_layer", "depth", "blocks"], 1 << 12),
    (&["experts", "heads", "n_head", "labels"], 1 << 20),
    (&["_size", "_dim", "_rank", "d_model", "n_embd"], 1 << 32),
];

fn limit_of(field: &str) -> Option<u64> {
    let mut rows = LIMITS.iter();
    let row = rows.find(|(endings, _)| endings.iter().any(|ending| field.ends_with(ending)));
    row.map(|&(_, limit)| limit)
}

/// Fails on a size or a count with which building the model would take minutes or exhaust the memory.
pub fn refuse_absurd_sizes(config: &Map<String, Value>) -> Result<(), ModelError> {
    for (field, value) in config {
        if let Some(inner) = value.as_object() {
            refuse_absurd_sizes(inner)?;
        } else if let (Some(size), Some(limit)) = (value.as_f64(), limit_of(field))
            && size > limit as f64
        {
            return Err(ModelError::TooLarge {
                what: format!("the config's {field:?}"),
                count: size as u64,
                limit,
            });
        }
    }
    Ok(())
}

/// Returns the first size, or flag that adds or ties tensors, to which two configs give different values.
pub(super) fn first_other_size(
    listed: &Map<String, Value>,
    given: &Map<String, Value>,
) -> Option<ModelError> {
    listed.iter().find_map(|(field, own)| {
        let other = given.get(field)?;
        if let (Some(own), Some(other)) = (own.as_object(), other.as_object()) {
            return first_other_size(own, other);
        }
        let sets_tensors =
            limit_of(field).is_some() || field.ends_with("bias") || field == "tie_word_embeddings";
        (sets_tensors && own != other).then(|| ModelError::ListedForOtherConfig {
            field: field.clone(),
            listed: own.to_string(),
            given: other.to_string(),
        })
    })
}
