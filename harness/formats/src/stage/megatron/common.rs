//! Writes what both of Megatron's formats keep beside the weights.

use std::path::{Path, PathBuf};

use reshardcheck_case::Surroundings;
use reshardcheck_models::RankTensor;
use reshardcheck_support::SystemError;

use super::args::saved_args;
use crate::pickle::Literal;
use crate::stage::arranged::ArrangedCase;
use crate::stage::output::write_bytes;
use crate::stage::shards::JobShards;

pub(super) const EXTRA_STATE: &str = "_extra_state";

/// Writes the tracker file, and returns the folder that it points to.
pub(super) fn start_iteration(folder: &Path, step: u64) -> Result<PathBuf, SystemError> {
    let tracker = folder.join("latest_checkpointed_iteration.txt");
    write_bytes(&tracker, step.to_string())?;
    Ok(folder.join(format!("iter_{step:07}")))
}

/// Returns the entries of a checkpoint that are no tensors. `format` is as `--ckpt-format` names it.
pub(super) fn common_entries(
    case: &ArrangedCase,
    format: &str,
    step: u64,
) -> Vec<(Literal, Literal)> {
    let entries = [
        ("args", saved_args(case, format)),
        ("checkpoint_version", Literal::Float(3.0)),
        ("iteration", Literal::Int(step)),
        ("num_floating_point_operations_so_far", Literal::Int(0)),
    ];
    entries.map(|(name, it)| (Literal::text(name), it)).into()
}

/// Makes the norms that Megatron stores minus one come out so. A job's own files hold the model's values.
pub(in crate::stage) fn shift_norms(case: &ArrangedCase, shards: &mut JobShards) {
    let centers_all = case.model.surroundings == Some(Surroundings::ZeroCenteredNorms);
    for tensor in case.tensors() {
        let is_norm = tensor.expected.key.ends_with("norm.weight")
            || tensor.expected.key.ends_with("norm_weight");
        let shift = if centers_all && is_norm {
            1
        } else {
            tensor.expected.value_shift
        };
        if let Some(piece) = tensor.piece().filter(|_| shift != 0) {
            shards.shift(piece, -shift);
        }
    }
}

/// A tensor's key inside its virtual stage's entry.
pub(super) fn key_in_stage(tensor: &RankTensor) -> &str {
    let entry = format!("model{}.", tensor.virtual_stage);
    tensor.key.strip_prefix(&entry).unwrap_or(&tensor.key)
}

/// Returns the module of a key, if it is a parallel linear. Each of those saves an `_extra_state`.
pub(super) fn linear_of(key: &str) -> Option<&str> {
    let (module, _) = key.rsplit_once('.')?;
    let name = module.rsplit('.').next()?;
    name.starts_with("linear_").then_some(module)
}
