//! From whichever path a user gives to the checkpoint that they mean.

use std::fs;
use std::path::Path;

use reshardcheck_format::{Detail, Error};
use reshardcheck_support::files::{folder_of, is_plain_name};
use reshardcheck_support::text::{decode, quoted};

use crate::folder::{Folder, Shard, some_of};
use crate::weights::{self, Selection};
use crate::{dcp, zero};

/// How far below the given folder a lone checkpoint is looked for, and among how many folders at a level.
const SEARCH_DEPTH: usize = 3;
const SEARCH_WIDTH: usize = 16;
/// Files that hold the name of a folder are no longer than this.
const POINTER_BYTES: u64 = 4096;

pub(crate) enum Located {
    Dcp(Folder),
    /// The step folder.
    Zero(Folder),
    Weights(Selection),
}

pub(crate) fn locate(path: &Path, caveats: &mut Vec<String>) -> Result<Located, Error> {
    let kind = fs::metadata(path).map_err(Error::io("read", path))?;
    let located = if kind.is_dir() {
        in_folder(Folder::list(path)?, SEARCH_DEPTH, caveats)?
    } else if kind.is_file() {
        from_file(&Shard::at(path))?
    } else {
        None
    };
    located.ok_or_else(|| {
        let known = "safetensors, Hugging Face, PyTorch DCP, torch.save or DeepSpeed ZeRO";
        Error::Failed(format!(
            "{} is not a checkpoint in a known format ({known})",
            path.display()
        ))
    })
}

fn from_file(file: &Shard) -> Result<Option<Located>, Error> {
    let parent = || Folder::list(folder_of(&file.path));
    Ok(match file.name.as_str() {
        zero::LATEST_FILE => Some(latest_step(&parent()?)?),
        zero::LATEST_UNIVERSAL_FILE => return Err(zero::universal(&file.name).into()),
        name if is_dcp_file(name) => Some(Located::Dcp(parent()?)),
        _ if weights::is_index(file)? => Some(Located::Weights(Selection::Index(
            parent()?,
            file.name.clone(),
        ))),
        _ => weights::kind_of(file)?
            .map(|kind| Located::Weights(Selection::File(file.clone(), kind))),
    })
}

fn is_dcp_file(name: &str) -> bool {
    let is_of_one_rank = name.starts_with("__") && name.ends_with(dcp::METADATA_FILE);
    name == dcp::METADATA_FILE || is_of_one_rank || name.ends_with(dcp::DATA_SUFFIX)
}

fn in_folder(
    folder: Folder,
    depth: usize,
    caveats: &mut Vec<String>,
) -> Result<Option<Located>, Error> {
    let published = weights::by_convention(&folder, caveats)?;
    if folder.names().any(is_dcp_file) {
        if let Some(other) = published {
            caveats.push(format!(
                "{} is beside the DCP checkpoint and was not read.",
                quoted(other.name())
            ));
        }
        return Ok(Some(Located::Dcp(folder)));
    }
    // A trainer's folder has both. Its weights are what loaders take, and outlive the deleted step folders.
    if let Some(selection) = published {
        if folder.has(zero::LATEST_FILE) {
            caveats.push(
                "The DeepSpeed checkpoint here was not read; give the path of \"latest\" for it."
                    .into(),
            );
        }
        return Ok(Some(Located::Weights(selection)));
    }
    if folder.has(zero::LATEST_FILE) {
        return latest_step(&folder).map(Some);
    }
    if folder.has(zero::LATEST_UNIVERSAL_FILE) {
        return Err(zero::universal(zero::LATEST_UNIVERSAL_FILE).into());
    }
    if folder.names().any(zero::is_state_file) {
        return Ok(Some(Located::Zero(folder)));
    }
    if let Some(selection) = weights::by_content(&folder, caveats)? {
        return Ok(Some(Located::Weights(selection)));
    }
    if depth == 0 {
        Ok(None)
    } else {
        below(&folder, depth - 1, caveats)
    }
}

/// The folder that a file such as `latest` names.
fn pointed_to(pointer: &Shard, within: &Path) -> Result<Folder, Error> {
    let text = decode(pointer.contents(POINTER_BYTES)?)
        .map_err(|why| Detail::ManifestMalformed.because(why).within(pointer))?;
    let name = text.trim();
    let (detail, fault) = if name.is_empty() {
        (Detail::ManifestMalformed, "which is no name")
    } else if !name.split('/').all(is_plain_name) {
        (
            Detail::PathTraversal,
            "which is not a folder inside the checkpoint",
        )
    } else if !within.join(name).is_dir() {
        (Detail::MissingShard, "which is missing")
    } else {
        return Folder::list(&within.join(name));
    };
    Err(detail
        .because(format!("{pointer} names {}, {fault}", quoted(name)))
        .into())
}

fn latest_step(folder: &Folder) -> Result<Located, Error> {
    let step = pointed_to(&folder.shard(zero::LATEST_FILE), &folder.path)?;
    // Trainers built on DCP keep a file of the same name.
    Ok(if step.names().any(is_dcp_file) {
        Located::Dcp(step)
    } else {
        Located::Zero(step)
    })
}

fn below(
    folder: &Folder,
    depth: usize,
    caveats: &mut Vec<String>,
) -> Result<Option<Located>, Error> {
    let main_revision = folder.shard("refs/main");
    if folder.folders.contains("snapshots") && main_revision.path.is_file() {
        return in_folder(
            pointed_to(&main_revision, &folder.path.join("snapshots"))?,
            depth,
            caveats,
        );
    }
    // The hub cache keeps the same bytes under "blobs", without their names.
    let is_candidate = |name: &&String| {
        !name.starts_with('.') && (*name == "snapshots" || !folder.folders.contains("snapshots"))
    };
    let names: Vec<&String> = folder.folders.iter().filter(is_candidate).collect();
    if names.len() > SEARCH_WIDTH {
        return Ok(None);
    }
    let mut found = Vec::new();
    for name in names {
        let Ok(inner) = Folder::list(&folder.path.join(name)) else {
            continue;
        };
        let mut notes = Vec::new();
        if let Some(result) = in_folder(inner, depth, &mut notes).transpose() {
            found.push((name, result, notes));
        }
    }
    if found.len() > 1 {
        let names = some_of(&found.iter().map(|(name, ..)| name).collect::<Vec<_>>());
        let path = folder.path.display();
        return Err(Error::Failed(format!(
            "{path} holds several checkpoints ({names}); give one of them"
        )));
    }
    let Some((_, result, notes)) = found.pop() else {
        return Ok(None);
    };
    caveats.extend(notes);
    result.map(Some)
}
