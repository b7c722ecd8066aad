//! Validates and completes cases that users write, for `validate` and `fill`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use reshardcheck_case::{CASE_FILE, fill_case};
use reshardcheck_core::{Digest, Error, Limits};
use reshardcheck_support::files::write_atomically;

use crate::validation::{check, folder_name, read_case};

/// The result of validating one case.
pub struct Validated {
    pub id: String,
    pub folder: PathBuf,
    pub warnings: BTreeSet<String>,
    pub result: Result<CaseDigests, Error>,
}

pub struct CaseDigests {
    pub manifest: String,
    pub tensors: BTreeMap<String, Digest>,
}

pub fn validate(folder: &Path, limits: Limits) -> Validated {
    let file = match read_case(folder, limits) {
        Ok(file) => file,
        Err(error) => {
            return Validated {
                id: folder_name(folder),
                folder: folder.to_owned(),
                warnings: BTreeSet::new(),
                result: Err(error),
            };
        }
    };
    let result = check(folder, &file, limits).map(|tensors| CaseDigests {
        manifest: file.case.expected_manifest_digest,
        tensors,
    });
    Validated {
        id: file.case.case_id,
        folder: folder.to_owned(),
        warnings: file.warnings,
        result,
    }
}

/// Completes the folder's `case.json` in place.
pub fn fill(folder: &Path, limits: Limits) -> Result<(), Error> {
    let text = fill_case(folder, &folder_name(folder), limits)?;
    Ok(write_atomically(&folder.join(CASE_FILE), &text)?)
}
