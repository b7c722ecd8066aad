//! Finds a head that the config ties to the embedding, but that is stored with other values.

use reshardcheck_compare::CheckpointReader;
use reshardcheck_models::name_guesses;
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

use super::finding::{CheckCause, CheckFinding};
use super::values::ValueSummary;

/// Returns a finding if the head equals no embedding. A model of several towers has several embeddings.
pub(super) fn differing_head(
    reader: &CheckpointReader,
    summaries: &[ValueSummary],
    cause: CheckCause,
) -> Result<Option<CheckFinding>, SystemError> {
    let tensors = &reader.checkpoint().tensors;
    let is_weight = |&index: &usize| {
        let tensor = &tensors[index];
        summaries[index].is_read()
            && tensor.dtype.is_float()
            && !name_guesses::is_training_state(&tensor.name)
    };
    let weights = (0..tensors.len()).filter(is_weight);
    let Some(head) = weights
        .clone()
        .find(|&it| name_guesses::is_head(&tensors[it].name))
    else {
        return Ok(None);
    };
    let mut differing = None;
    for embedding in weights.filter(|&it| name_guesses::is_embedding(&tensors[it].name)) {
        // One of the two may be quantised, or kept in a wider dtype.
        let is_alike = tensors[embedding].dtype == tensors[head].dtype
            && tensors[embedding].shape == tensors[head].shape;
        if !is_alike {
            continue;
        }
        if reader.values(head).equals(&reader.values(embedding))? {
            return Ok(None);
        }
        differing.get_or_insert(embedding);
    }
    Ok(differing.map(|embedding| {
        let pair = [&tensors[head].name, &tensors[embedding].name];
        let message = format!(
            "the config ties the head to the embedding, but {} differs from {}",
            quoted(pair[0]),
            quoted(pair[1])
        );
        cause.because(message).of_tensors(&pair)
    }))
}
