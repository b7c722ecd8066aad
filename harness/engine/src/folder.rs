//! Finds the fragments' payloads in a case or job folder, and refuses files that are unsafe or
//! damaged.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_case::Fragment;
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Checkpoint, Detail, Error, LogicalTensor, Refusal};
use reshardcheck_support::files::{is_plain_name, shards_in};
use reshardcheck_support::text::quoted;

use crate::address::{PayloadStart, chunk_of};
use crate::assembly::{about_tensor, named_fragment};

pub(crate) struct FoundPayloads {
    /// A checkpoint with a chunk for each fragment before the first bad payload.
    pub(crate) checkpoint: Checkpoint,
    /// The fault of the first bad payload. It is reported later, because a wrong digest of an
    /// earlier fragment takes precedence.
    pub(crate) fault: Option<Refusal>,
}

pub(crate) fn locate(
    folder: &Path,
    fragments: &[Fragment],
    oracle_file: Option<&str>,
) -> Result<FoundPayloads, Error> {
    let shards: BTreeSet<&str> = fragments
        .iter()
        .map(|fragment| &*fragment.piece.payload_file)
        .collect();
    let headers = read_headers(folder, &shards, oracle_file)?;
    let file_indices: BTreeMap<&str, usize> = shards.iter().copied().zip(0..).collect();
    let mut checkpoint = Checkpoint {
        files: shards.iter().map(|name| folder.join(name)).collect(),
        ..Checkpoint::default()
    };
    let mut tensor_indices = HashMap::new();
    let mut replica_groups = HashMap::new();
    for fragment in fragments {
        let piece = &fragment.piece;
        let file = file_indices[&*piece.payload_file];
        let byte = match payload_start(fragment, &headers[file]) {
            Ok(byte) => byte,
            Err(fault) => {
                let fault = Some(fault.in_file(&checkpoint.files[file]));
                return Ok(FoundPayloads { checkpoint, fault });
            }
        };
        // Fragments that disagree about their tensor each get an entry, for the rules to refuse.
        let name = &piece.logical_tensor_id;
        let kind = (
            name,
            piece.dtype,
            &piece.global_shape,
            &fragment.tie_group_id,
        );
        let tensor = *tensor_indices.entry(kind).or_insert_with(|| {
            checkpoint.tensors.push(tensor_of(fragment));
            checkpoint.tensors.len() - 1
        });
        let mut chunk = chunk_of(piece, tensor, PayloadStart { file, byte });
        if let Some(id) = &fragment.replica.group_id {
            let next = replica_groups.len() as u32;
            chunk.replica_group = Some(*replica_groups.entry(id).or_insert(next));
        }
        checkpoint.chunks.push(chunk);
    }
    Ok(FoundPayloads {
        checkpoint,
        fault: None,
    })
}

fn tensor_of(fragment: &Fragment) -> LogicalTensor {
    let piece = &fragment.piece;
    LogicalTensor {
        role: fragment.role,
        tie_group: fragment.tie_group_id.clone(),
        ..LogicalTensor::new(&piece.logical_tensor_id, piece.dtype, &piece.global_shape)
    }
}

fn read_headers(
    folder: &Path,
    shards: &BTreeSet<&str>,
    oracle_file: Option<&str>,
) -> Result<Vec<Header>, Error> {
    let names: Vec<&str> = shards.iter().copied().collect();
    let read =
        |name: &&str| check_file(folder, name).and_then(|()| Header::read(&folder.join(name)));
    let mut headers = Vec::new();
    let mut faults = Vec::new();
    for result in names
        .par_iter()
        .with_min_len(8)
        .map(read)
        .collect::<Vec<_>>()
    {
        match result {
            Ok(header) => headers.push(header),
            Err(Error::Refused(fault)) => faults.push(fault),
            Err(failed) => return Err(failed),
        }
    }
    // An absent oracle file is a fault of the case itself, which is reported last.
    if let Some(Err(Error::Refused(fault))) = oracle_file.map(|name| check_file(folder, name))
        && fault.detail != Detail::MissingShard
    {
        faults.push(fault);
    }
    if let Some(fault) = faults.into_iter().min_by_key(|fault| fault.detail) {
        return Err(fault.into());
    }
    let present = shards_in(folder).map_err(Error::io("list", folder))?;
    let extra = present
        .filter(|name| !shards.contains(&**name) && Some(&**name) != oracle_file)
        .min();
    match extra {
        Some(name) => {
            let why = format!(
                "no fragment names {}; it may be left from another save",
                quoted(&name)
            );
            Err(Detail::ExtraShard.because(why).into())
        }
        None => Ok(headers),
    }
}

fn check_file(folder: &Path, name: &str) -> Result<(), Error> {
    let refuse =
        |detail: Detail, why: &str| Err(detail.because(format!("{} {why}", quoted(name))).into());
    if !is_plain_name(name) {
        return refuse(
            Detail::PathTraversal,
            "is not the plain name of a file in the folder",
        );
    }
    let path = folder.join(name);
    match fs::symlink_metadata(&path) {
        Ok(found) if found.is_symlink() => refuse(
            Detail::SourceSymlink,
            "is a symbolic link; put the file itself there",
        ),
        Ok(found) if !found.is_file() => refuse(Detail::SourceSpecialFile, "is not a regular file"),
        Ok(_) => Ok(()),
        Err(cause)
            if matches!(
                cause.kind(),
                ErrorKind::NotFound | ErrorKind::InvalidFilename
            ) =>
        {
            refuse(
                Detail::MissingShard,
                "is named by a fragment but is not in the folder",
            )
        }
        Err(cause) => Err(Error::io("read", &path)(cause)),
    }
}

fn payload_start(fragment: &Fragment, header: &Header) -> Result<u64, Refusal> {
    let piece = &fragment.piece;
    let refuse = |detail: Detail, why: String| {
        let key = quoted(&piece.payload_key);
        let fault = detail.because(format!("{}: key {key} {why}", named_fragment(fragment)));
        Err(about_tensor(fault, &piece.logical_tensor_id))
    };
    match header.entries.get(&piece.payload_key) {
        None => refuse(Detail::PayloadKeyMissing, "is not in the file".to_owned()),
        Some(entry) if entry.shape != piece.payload_shape() => refuse(
            Detail::PayloadShapeMismatch,
            format!(
                "has shape {:?}, not {:?}",
                entry.shape,
                piece.payload_shape()
            ),
        ),
        Some(entry) if entry.dtype() != Some(piece.dtype) => refuse(
            Detail::PayloadDtypeMismatch,
            format!("is {}, not {}", entry.dtype_name(), piece.dtype),
        ),
        Some(entry) => Ok(entry.start),
    }
}
