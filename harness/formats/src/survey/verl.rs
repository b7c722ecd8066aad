//! The folder that verl's Megatron backend saves for a role such as the actor.

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;
use serde::Deserialize;

use crate::folder::{Folder, NamedFile};
use crate::part::Part;
use crate::part_kind::{PartKind, kind_of_folder};

/// The file that lists what was saved, and where.
const CONTENTS_FILE: &str = "ckpt_contents.json";
/// The name of each folder in which verl keeps a DCP.
const DCP_FOLDER: &str = "dist_ckpt";
/// The items of the list that are parts. The others are configs and the tokenizer.
const PART_ITEMS: [&str; 5] = [
    "model",
    "hf_model",
    "peft_adapters",
    "optimizer",
    "rng_state",
];

#[derive(Deserialize)]
struct ContentsDocument {
    contents: BTreeMap<String, ContentsItem>,
}

#[derive(Deserialize)]
struct ContentsItem {
    path: String,
}

/// The paths that `ckpt_contents.json` lists, by what they hold.
pub(super) struct VerlContents {
    source: NamedFile,
    paths: BTreeMap<String, NamedFile>,
}

impl VerlContents {
    /// Gives `None` if the folder has no such list.
    pub(super) fn read(folder: &Folder, limits: Limits) -> Result<Option<Self>, Error> {
        if !folder.has(CONTENTS_FILE) {
            return Ok(None);
        }
        let source = folder.file(CONTENTS_FILE);
        let mut paths = BTreeMap::new();
        for (item, listed) in source.json::<ContentsDocument>(limits)?.contents {
            let path = folder.listed_file(&listed.path);
            paths.insert(item, path.map_err(|fault| source.blame(fault))?);
        }
        Ok(Some(Self { source, paths }))
    }

    /// The folder of the model that verl resumes from.
    pub(super) fn model_folder(&self) -> Option<&Path> {
        Some(&self.paths.get("model")?.path)
    }

    /// Returns a fault for each item that is not among `parts`, with the item's name.
    pub(super) fn lost_items(&self, parts: &[Part]) -> Vec<(&str, Refusal)> {
        let mut lost = Vec::new();
        for (item, listed) in &self.paths {
            let has_part = || parts.iter().any(|part| part.path.starts_with(&listed.path));
            let what = if !PART_ITEMS.contains(&item.as_str()) {
                continue;
            } else if !listed.path.exists() {
                "is missing"
            } else if !has_part() {
                "has no weights"
            } else {
                continue;
            };
            let why = format!("puts {} in {listed}, which {what}", quoted(item));
            let fault = self.source.fault(Detail::MissingShard, why);
            lost.push((item.as_str(), fault.in_file(&listed.path)));
        }
        lost
    }
}

/// The kind that a folder gives its parts, by its name or by its place in verl's layout.
pub(super) fn kind_at(folder: &Path) -> Option<PartKind> {
    let name = NamedFile::at(folder).name;
    match name.as_str() {
        "extra" if folder.join(DCP_FOLDER).is_dir() => Some(PartKind::TrainerState),
        DCP_FOLDER => kind_at(folder.parent()?),
        _ => kind_of_folder(&name),
    }
}
