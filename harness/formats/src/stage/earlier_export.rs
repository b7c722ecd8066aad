//! Fills an output folder with an earlier export, which a converter must replace whole or leave alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use reshardcheck_case::{Case, Surroundings};
use reshardcheck_support::SystemError;
use serde_json::json;

use super::output::{write_file, write_json, write_safetensors};
use super::shards::FileState;
use super::tensor::JobTensor;

/// The earlier export's files are dated to 2020, which tells them from anything that a converter writes.
const AGE: Duration = Duration::from_secs(1_600_000_000);
const SHARDS: usize = 3;

/// Writes the earlier export that the case's surroundings ask for, if any. Its weights are zeros, and its
/// config has another rotary base.
pub fn write_earlier_export(case: &Case, folder: &Path) -> Result<(), SystemError> {
    let Some(model) = &case.model else {
        return Ok(());
    };
    let mut names: Vec<String> = match model.surroundings {
        Some(Surroundings::EarlierExport) => vec!["model.safetensors".to_owned()],
        Some(Surroundings::EarlierShardedExport) => (1..=SHARDS)
            .map(|number| format!("model-{number:05}-of-{SHARDS:05}.safetensors"))
            .collect(),
        _ => return Ok(()),
    };
    let mut weight_map = BTreeMap::new();
    let mut total_size = 0;
    for (position, name) in names.iter().enumerate() {
        let mut tensors = BTreeMap::new();
        for oracle in case.oracles.iter().skip(position).step_by(names.len()) {
            let zeros = JobTensor::zeros(oracle.dtype, &oracle.shape);
            total_size += zeros.bytes();
            weight_map.insert(&oracle.logical_tensor_id, name.clone());
            tensors.insert(&*oracle.logical_tensor_id, zeros);
        }
        write_file(&folder.join(name), FileState::Whole, |out| {
            write_safetensors(&tensors, BTreeMap::new(), out)
        })?;
    }

    let mut config = model.config.clone();
    config.insert("rope_theta".to_owned(), 10_000.0.into());
    let mut documents = vec![("config.json", config.into())];
    if names.len() > 1 {
        let index = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});
        documents.push(("model.safetensors.index.json", index));
    }
    for (name, document) in documents {
        write_json(&folder.join(name), &document)?;
        names.push(name.to_owned());
    }
    for name in names {
        let path = folder.join(name);
        let file = File::options().write(true).open(&path);
        file.and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH + AGE))
            .map_err(SystemError::io("set the date of", &path))?;
    }
    Ok(())
}

/// Whether the file is one that [`write_earlier_export`] wrote and that nothing has written to since.
pub fn is_from_earlier_export(path: &Path) -> bool {
    let modified = path.symlink_metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| time == SystemTime::UNIX_EPOCH + AGE)
}
