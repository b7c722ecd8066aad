//! `integrity.json`, in which Megatron can list the SHA-256 of every file of a step.

use std::collections::BTreeMap;
use std::io::{self, BufReader};

use reshardcheck_core::{Detail, Error, Hasher, Limits};
use reshardcheck_support::text::quoted;
use serde::Deserialize;

use crate::error::{Faults, OpenError};
use crate::folder::{Folder, NamedFile};

pub(super) const INTEGRITY_FILE: &str = "integrity.json";

#[derive(Deserialize)]
struct IntegrityManifest {
    algorithm: Option<String>,
    /// The hash of each file in hexadecimal, by the file's name.
    files: BTreeMap<String, String>,
}

/// Hashes every file that the manifest lists, and adds a fault for each one that does not match.
/// Returns whether the files were compared.
pub(super) fn verify_files(
    folder: &Folder,
    limits: Limits,
    faults: &mut Faults,
) -> Result<bool, OpenError> {
    if !folder.has(INTEGRITY_FILE) {
        return Ok(false);
    }
    let source = folder.file(INTEGRITY_FILE);
    let Some(manifest) = faults.keep(source.json::<IntegrityManifest>(limits))? else {
        return Ok(false);
    };
    if let Some(other) = manifest.algorithm.filter(|name| name != "sha256") {
        let why = format!(
            "names the hash {}, but Megatron knows only sha256",
            quoted(&other)
        );
        faults.add(source.fault(Detail::ManifestMalformed, why));
        return Ok(false);
    }
    let mut listed = Vec::from_iter(manifest.files);
    // The DCP's own metadata has reported its missing data files already.
    listed.retain(|(name, _)| folder.has(name) || !name.ends_with(".distcp"));
    faults.read_each(&listed, |(name, expected)| {
        let file = folder
            .listed_file(name)
            .map_err(|fault| source.blame(fault))?;
        if sha256_of(&file)?.eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        let why = format!(
            "does not match its SHA-256 in {source}: it was altered, or is from another save"
        );
        Err(file.fault(Detail::ChecksumMismatch, why).into())
    })?;
    Ok(!listed.is_empty())
}

fn sha256_of(file: &NamedFile) -> Result<String, Error> {
    let (handle, _) = file.open()?;
    let mut hasher = Hasher::default();
    io::copy(&mut BufReader::with_capacity(1 << 18, handle), &mut hasher)
        .map_err(Error::io("read", &file.path))?;
    Ok(hex::encode(hasher.finish().bytes()))
}
