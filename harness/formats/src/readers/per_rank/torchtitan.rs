//! The files of torchtitan's `TorchCheckpointingManager`: `KEY_R.pt` for each key of the state and
//! each rank, beside `metadata.pkl`.

use std::collections::BTreeSet;
use std::io::BufReader;

use reshardcheck_core::{Detail, Error, Limits};

use crate::excess::check_bytes;
use crate::folder::{Folder, NamedFile, number};
use crate::pickle::{Pickled, unpickle};

pub(super) const METADATA_FILE: &str = "metadata.pkl";

/// What `metadata.pkl` says about the save.
#[derive(Default)]
pub(super) struct SaveMetadata {
    pub(super) world_size: Option<u64>,
    /// The keys of the state that hold tensors.
    pub(super) keys: BTreeSet<String>,
}

/// Splits a name such as `model_3.pt` into its key and its rank.
pub(super) fn key_and_rank(name: &str) -> Option<(&str, u64)> {
    let (key, rank) = name.strip_suffix(".pt")?.rsplit_once('_')?;
    Some((key, number(rank)?))
}

/// Reads the folder's metadata, or gives `None` if its numbered files are not torchtitan's. Users
/// also number files by epoch, so the names alone are not enough.
pub(super) fn read_metadata(
    folder: &Folder,
    limits: Limits,
) -> Result<Option<SaveMetadata>, Error> {
    if !folder.names().any(|name| key_and_rank(name).is_some()) {
        return Ok(None);
    }
    let has_titans_names = folder.has("model_0.pt") && folder.has("train_state_0.pt");
    if !folder.has(METADATA_FILE) {
        return Ok(has_titans_names.then(SaveMetadata::default));
    }
    match parse(&folder.file(METADATA_FILE), limits) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if has_titans_names => Err(error),
        // Other programs use the name too.
        Err(_) => Ok(None),
    }
}

fn parse(file: &NamedFile, limits: Limits) -> Result<SaveMetadata, Error> {
    let (handle, len) = file.open()?;
    check_bytes(file, len, limits.manifest_bytes)?;
    let pickle = unpickle(
        BufReader::new(handle),
        len,
        &file.path,
        Detail::ManifestMalformed,
        limits,
    );
    let pickle = pickle.map_err(|error| file.blame_error(error))?;
    let world_size = pickle.root().get("world_size").and_then(Pickled::count);
    let world_size = world_size.filter(|&size| size > 0);
    let items = pickle.root().get("metadata").and_then(Pickled::entries);
    let (Some(world_size), Some(items)) = (world_size, items) else {
        return Err(file
            .fault(Detail::ManifestMalformed, "lacks world_size or metadata")
            .into());
    };
    let keys = items
        .filter_map(|(key, _)| key.text())
        .filter(|key| key.len() <= 200);
    Ok(SaveMetadata {
        world_size: Some(world_size),
        keys: keys.take(64).map(str::to_owned).collect(),
    })
}
