//! A whole file of weights that hides the shards of another save in the same folder.

use std::collections::HashMap;

use reshardcheck_compare::CheckpointReader;
use reshardcheck_core::Checkpoint;
use reshardcheck_formats::{OpenError, Part, ReadOptions};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

use super::finding::{CheckCause, CheckFinding};

/// `save_pretrained` leaves an earlier `model.safetensors` in place when it writes shards, and
/// `from_pretrained` then loads that file. Returns a finding if `whole` is such a file, and the shards differ.
pub(super) fn hidden_shards(
    whole: &Part,
    stored: &Checkpoint,
    parts: &[Part],
    options: &ReadOptions,
) -> Result<Option<CheckFinding>, OpenError> {
    let mut index = whole.path.clone().into_os_string();
    index.push(".index.json");
    let sharded = parts.iter().find(|part| part.path == index);
    // Damage to the shards is reported with their own part.
    let Some(Ok(shards)) = sharded.map(|part| part.open(options)) else {
        return Ok(None);
    };
    let Some(name) = first_difference(&shards.checkpoint, stored)? else {
        return Ok(None);
    };
    let message = format!(
        "from_pretrained loads {}, but the numbered shards beside it are another save: they differ in {}",
        quoted(&whole.name),
        quoted(name)
    );
    Ok(Some(
        CheckCause::TwoSaves.because(message).in_file(&whole.path),
    ))
}

/// Returns the first tensor of `shards` that `whole` has with other values. Another dtype is another export of
/// what may be the same weights, so it does not count.
fn first_difference<'a>(
    shards: &'a Checkpoint,
    whole: &Checkpoint,
) -> Result<Option<&'a str>, SystemError> {
    let positions = whole.tensors.iter().enumerate();
    let positions: HashMap<&str, usize> = positions.map(|(at, it)| (&*it.name, at)).collect();
    let readers = [shards, whole].map(CheckpointReader::new);
    for (own, tensor) in shards.tensors.iter().enumerate() {
        let Some(&other) = positions.get(&*tensor.name) else {
            continue;
        };
        let twin = &whole.tensors[other];
        if twin.shape != tensor.shape
            || twin.dtype == tensor.dtype
                && !readers[0].values(own).equals(&readers[1].values(other))?
        {
            return Ok(Some(&tensor.name));
        }
    }
    Ok(None)
}
