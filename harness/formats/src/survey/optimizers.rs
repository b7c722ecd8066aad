//! Finds the parts that may hold each model's optimizer.

use std::collections::HashMap;
use std::path::Path;

use reshardcheck_core::Limits;
use serde_json::Value;

use super::steps::StepName;
use crate::folder::NamedFile;
use crate::part::Part;
use crate::part_kind::{PartKind, is_model_folder, kind_of_folder};

/// Gives each model the optimizers that were saved together with it.
pub(super) fn link_optimizers(parts: &mut [Part]) {
    let mut by_save: HashMap<_, Vec<Part>> = HashMap::new();
    for part in parts.iter().filter(|part| part.holds_optimizer()) {
        by_save
            .entry(save_folder(part).to_owned())
            .or_default()
            .push(part.clone());
    }
    for model in parts
        .iter_mut()
        .filter(|it| it.kind == PartKind::Model && !it.holds_optimizer())
    {
        model.optimizers = by_save.get(save_folder(model)).cloned().unwrap_or_default();
    }
}

/// The folder that one save wrote, above the folders in which stacks keep a single part.
fn save_folder(part: &Part) -> &Path {
    let mut folder = part.folder.path.as_path();
    // Trainer keeps DeepSpeed's own step folder beside the weights that it exports.
    if part.kind == PartKind::Model
        && part.holds_optimizer()
        && StepName::parse(&NamedFile::at(folder).name).is_some()
        && let Some(parent) = folder
            .parent()
            .filter(|it| it.join("trainer_state.json").exists())
    {
        return parent;
    }
    while let Some(parent) = folder.parent() {
        let name = NamedFile::at(folder).name;
        let holds_one_part = is_model_folder(&name)
            || kind_of_folder(&name) == Some(PartKind::Optimizer)
            || matches!(name.as_str(), "dist_ckpt" | "huggingface");
        if !holds_one_part {
            break;
        }
        folder = parent;
    }
    folder
}

/// The number of the step at which a part was saved, by Trainer's state or by the folder's name.
pub(crate) fn saved_step(part: &Part) -> Option<u64> {
    let folder = save_folder(part).canonicalize().ok()?;
    let state = NamedFile::at(&folder.join("trainer_state.json")).json::<Value>(Limits::default());
    if let Some(step) = state.ok().and_then(|state| state["global_step"].as_u64()) {
        return Some(step);
    }
    // verl has a folder for each role inside the step.
    let mut names = folder
        .ancestors()
        .take(2)
        .map(|path| NamedFile::at(path).name);
    names.find_map(|name| Some(StepName::parse(&name)?.number))
}
