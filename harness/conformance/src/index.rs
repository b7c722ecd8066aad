//! Reads `index.json`, which lists what `generate` wrote into a folder.

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_core::{Digest, Error};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{is_plain_name, read_text};
use serde::{Deserialize, Serialize};

pub const INDEX_FILE: &str = "index.json";
const INDEX_BYTES: u64 = 64 << 20;
const SCHEMA_ID: &str = "reshardcheck.index";

#[derive(Serialize, Deserialize)]
pub struct Index {
    schema_id: String,
    schema_version: String,
    pub cases: Vec<IndexedCase>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexedCase {
    pub id: String,
    /// The case's folder, relative to the index, as `FAMILY/ID`.
    pub path: String,
    /// The case's description. It is here only if the case's own schema has no field for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub files: BTreeMap<String, IndexedFile>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexedFile {
    pub size: u64,
    pub sha256: Digest,
}

#[cfg(feature = "cli")]
impl IndexedFile {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            size: bytes.len() as u64,
            sha256: Digest::of(bytes),
        }
    }
}

impl Index {
    #[cfg(feature = "cli")]
    pub fn new(cases: Vec<IndexedCase>) -> Self {
        Self {
            schema_id: SCHEMA_ID.to_owned(),
            schema_version: reshardcheck_case::SCHEMA_VERSION.to_owned(),
            cases,
        }
    }

    /// Reads a folder's index, if it has one. A file of that name that `generate` did not write is an error.
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(INDEX_FILE);
        let Ok(found) = path.symlink_metadata() else {
            return Ok(None);
        };
        let not_ours = || SystemError::NotOurs {
            path: path.clone(),
            kind: "an index that generate wrote",
        };
        if !found.is_file() {
            return Err(not_ours().into());
        }
        let text = read_text(&path, INDEX_BYTES, "an index")?;
        let index = serde_json::from_str::<Self>(&text).map_err(|_| not_ours())?;
        if index.schema_id != SCHEMA_ID || !index.cases.iter().all(IndexedCase::stays_inside) {
            return Err(not_ours().into());
        }
        Ok(Some(index))
    }
}

impl IndexedCase {
    /// Tells whether the case's paths stay inside the index's folder. They must, because listed files may be deleted.
    fn stays_inside(&self) -> bool {
        self.path.split('/').all(is_plain_name) && self.files.keys().all(|name| is_plain_name(name))
    }
}
