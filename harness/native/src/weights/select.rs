//! Choosing which of a folder's files are the checkpoint.

use std::collections::BTreeSet;

use reshardcheck_format::Error;
use reshardcheck_format::tensor_file::Header;

use super::file::Kind;
use super::index::{indexed_name, is_index};
use super::names::{self, Numbered, family, is_trainer_state};
use crate::folder::{Folder, Shard, some_of};

/// The families that loaders look for, in their order of preference.
const CONVENTIONS: &[(&str, &str)] = &[
    ("model", "safetensors"),
    ("diffusion_pytorch_model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "bin"),
    ("adapter_model", "safetensors"),
    ("adapter_model", "bin"),
];

pub(crate) enum Selection {
    /// A file that the user named.
    File(Shard, Kind),
    Files(Vec<Shard>, Kind),
    /// A folder, and the name of the index in it.
    Index(Folder, String),
}

impl Selection {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::File(shard, _) => &shard.name,
            Self::Files(shards, _) => &shards[0].name,
            Self::Index(_, name) => name,
        }
    }
}

/// The weights under the names that Hugging Face libraries and DCP give them.
pub(crate) fn by_convention(
    folder: &Folder,
    caveats: &mut Vec<String>,
) -> Result<Option<Selection>, Error> {
    for &(stem, extension) in CONVENTIONS {
        let index = format!("{stem}.{extension}.index.json");
        let members: Vec<&str> = folder
            .names()
            .filter(|name| family(name) == (stem, extension))
            .collect();
        // Downloads often take every JSON file but only one kind of weights, so a bare index waits its turn.
        if !members.is_empty() {
            return match folder.has(&index) {
                true => Ok(Some(Selection::Index(folder.clone(), index))),
                false => series(folder, &members, caveats).map(Some),
            };
        }
    }
    let mut indexes = CONVENTIONS
        .iter()
        .map(|(stem, extension)| format!("{stem}.{extension}.index.json"));
    Ok(indexes
        .find(|index| folder.has(index))
        .map(|index| Selection::Index(folder.clone(), index)))
}

/// The files of one family, which no index lists.
fn series(
    folder: &Folder,
    members: &[&str],
    caveats: &mut Vec<String>,
) -> Result<Selection, Error> {
    names::check_series(members)?;
    names::check_others(folder, members, "the set does not include", caveats)?;
    let shards: Vec<Shard> = members.iter().map(|name| folder.shard(name)).collect();
    let kind = super::kind_of(&shards[0])?.unwrap_or(Kind::Safetensors);
    if Numbered::parse(members[0]).is_some_and(|name| name.rank.is_none() && name.count > 1) {
        caveats.push(
            "There is no index, so only the file names show that the set is complete.".to_owned(),
        );
    }
    Ok(Selection::Files(shards, kind))
}

/// Weights under any other names.
pub(crate) fn by_content(
    folder: &Folder,
    caveats: &mut Vec<String>,
) -> Result<Option<Selection>, Error> {
    let (mut indexes, mut files) = (Vec::new(), Vec::new());
    for name in folder.names().filter(|name| !name.starts_with('.')) {
        let shard = folder.shard(name);
        if !shard.path.is_file() {
            files.extend(Kind::by_extension(name).map(|kind| (name, kind)));
        } else if indexed_name(name).is_some() || name.ends_with(".json") && is_index(&shard)? {
            indexes.push(name);
        } else {
            files.extend(super::kind_of(&shard)?.map(|kind| (name, kind)));
        }
    }
    if files.iter().any(|(name, _)| !is_trainer_state(name)) {
        files.retain(|(name, _)| !is_trainer_state(name));
    }
    let several = |names: &[&str]| {
        let (path, names) = (folder.path.display(), some_of(names));
        Error::Failed(format!(
            "{path} holds several checkpoints ({names}); give one of them"
        ))
    };
    match indexes.as_slice() {
        [] => {}
        [index] => return Ok(Some(Selection::Index(folder.clone(), (*index).to_owned()))),
        _ => return Err(several(&indexes)),
    }
    let Some(&(_, kind)) = files.first() else {
        return Ok(None);
    };
    let names: Vec<&str> = files.iter().map(|&(name, _)| name).collect();
    if names
        .iter()
        .map(|name| family(name))
        .collect::<BTreeSet<_>>()
        .len()
        == 1
    {
        return series(folder, &names, caveats).map(Some);
    }
    if kind != Kind::Safetensors || files.iter().any(|&(_, other)| other != kind) {
        return Err(several(&names));
    }
    // Servers load every safetensors file of a folder as one model. That works if no name repeats.
    let shards: Vec<Shard> = names.iter().map(|name| folder.shard(name)).collect();
    if repeats_a_name(&shards)? {
        return Err(several(&names));
    }
    caveats.push(format!(
        "No index lists {}, so a missing file would not show.",
        some_of(&names)
    ));
    Ok(Some(Selection::Files(shards, kind)))
}

/// Boxes that DCP placed do not count: they share their tensor's name.
fn repeats_a_name(shards: &[Shard]) -> Result<bool, Error> {
    let mut seen = BTreeSet::new();
    for shard in shards {
        shard.len()?;
        let header = Header::read(&shard.path)?;
        if !header.metadata.contains_key(super::SHARDING_KEY)
            && !header.entries.into_keys().all(|name| seen.insert(name))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
