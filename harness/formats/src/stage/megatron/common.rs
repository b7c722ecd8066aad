//! What both of Megatron's formats keep beside the weights.

use std::path::{Path, PathBuf};

use reshardcheck_core::Dtype;
use reshardcheck_models::RankTensor;
use reshardcheck_models::settings::megatron_args;
use reshardcheck_support::SystemError;
use serde_json::Value;

use crate::pickle::Literal;
use crate::stage::arranged::{ArrangedCase, HeldTensor};
use crate::stage::output::write_bytes;

const ITERATION: u64 = 1;
pub(super) const EXTRA_STATE: &str = "_extra_state";

/// Writes the tracker file, and returns the folder that it points to.
pub(super) fn start_iteration(folder: &Path) -> Result<PathBuf, SystemError> {
    let tracker = folder.join("latest_checkpointed_iteration.txt");
    write_bytes(&tracker, ITERATION.to_string())?;
    Ok(folder.join(format!("iter_{ITERATION:07}")))
}

/// The entries of a checkpoint that are no tensors. `format` is as `--ckpt-format` names it.
pub(super) fn common_entries(case: &ArrangedCase, format: &str) -> Vec<(Literal, Literal)> {
    let first = case.tensors().find_map(HeldTensor::piece);
    let dtype = first.map_or(Dtype::Float32, |piece| piece.dtype);
    let described = megatron_args(&case.config, &case.model.source);
    let described = described.iter().map(|(name, it)| (&**name, literal_of(it)));
    let args = described.chain([
        ("params_dtype", Literal::Global("torch", dtype.name())),
        ("bf16", Literal::Bool(dtype == Dtype::Bfloat16)),
        ("fp16", Literal::Bool(dtype == Dtype::Float16)),
        ("ckpt_format", Literal::text(format)),
        ("use_dist_ckpt", Literal::Bool(format != "torch")),
    ]);
    let entries = [
        ("args", Literal::object("argparse", "Namespace", args)),
        ("checkpoint_version", Literal::Float(3.0)),
        ("iteration", Literal::Int(ITERATION)),
    ];
    entries.map(|(name, it)| (Literal::text(name), it)).into()
}

/// A tensor's key inside its virtual stage's entry.
pub(super) fn key_in_stage(tensor: &RankTensor) -> &str {
    let entry = format!("model{}.", tensor.virtual_stage);
    tensor.key.strip_prefix(&entry).unwrap_or(&tensor.key)
}

/// The module of a key, if it is a parallel linear. Each of those saves an `_extra_state`.
pub(super) fn linear_of(key: &str) -> Option<&str> {
    let (module, _) = key.rsplit_once('.')?;
    let name = module.rsplit('.').next()?;
    name.starts_with("linear_").then_some(module)
}

fn literal_of(value: &Value) -> Literal {
    match value {
        Value::Null => Literal::None,
        Value::Bool(flag) => Literal::Bool(*flag),
        Value::Number(number) => match number.as_u64() {
            Some(count) => Literal::Int(count),
            None => Literal::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => Literal::text(text),
        Value::Array(items) => Literal::List(items.iter().map(literal_of).collect()),
        Value::Object(fields) => {
            Literal::record(fields.iter().map(|(name, it)| (&**name, literal_of(it))))
        }
    }
}
