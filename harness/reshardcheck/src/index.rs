//! `index.json`: what `generate` wrote into a folder.

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_format::{Digest, Error, SCHEMA_VERSION};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::decode;
use serde::{Deserialize, Serialize};

pub(crate) const INDEX_FILE: &str = "index.json";
const SCHEMA_ID: &str = "reshardcheck.index";

#[derive(Serialize, Deserialize)]
pub(crate) struct Index {
    schema_id: String,
    schema_version: String,
    pub(crate) cases: Vec<IndexedCase>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IndexedCase {
    pub(crate) id: String,
    /// Its folder, from the index's: `FAMILY/ID`.
    pub(crate) path: String,
    /// Only for the base schema, which has no field for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) description: Option<String>,
    pub(crate) files: BTreeMap<String, IndexedFile>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IndexedFile {
    pub(crate) size: u64,
    pub(crate) sha256: Digest,
}

impl IndexedFile {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self {
            size: bytes.len() as u64,
            sha256: Digest::of(bytes),
        }
    }
}

impl Index {
    pub(crate) fn new(cases: Vec<IndexedCase>) -> Self {
        Self {
            schema_id: SCHEMA_ID.to_owned(),
            schema_version: SCHEMA_VERSION.to_owned(),
            cases,
        }
    }

    /// `None` if the folder has no index; an error if it has a file of that name that is not ours.
    pub(crate) fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(INDEX_FILE);
        let Ok(found) = path.symlink_metadata() else {
            return Ok(None);
        };
        let bytes = if found.is_file() {
            std::fs::read(&path).map_err(Error::io("read", &path))?
        } else {
            Vec::new()
        };
        let index = decode(bytes)
            .ok()
            .and_then(|text| serde_json::from_str::<Self>(&text).ok());
        // What an index lists may be deleted, so it must not be able to name anything outside its folder.
        let stays_inside = |case: &IndexedCase| {
            case.path
                .split('/')
                .chain(case.files.keys().map(String::as_str))
                .all(is_plain_name)
        };
        let ours = index
            .filter(|index| index.schema_id == SCHEMA_ID && index.cases.iter().all(stays_inside));
        ours.map(Some).ok_or_else(|| {
            Error::Failed(format!(
                "{} is not an index that generate wrote; move it, or choose another folder",
                path.display()
            ))
        })
    }
}
