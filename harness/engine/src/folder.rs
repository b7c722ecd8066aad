//! Finds the fragments' payloads in a case or job folder, refusing files that are unsafe or unsound.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Checkpoint, Detail, Error, Fragment, Payload, Refusal};
use reshardcheck_support::files::{is_plain_name, shards_in};
use reshardcheck_support::text::quoted;

use crate::rules::named;

/// The checkpoint in a folder. At the first bad payload it is cut short and the fault comes with it,
/// because a wrong digest of an earlier fragment takes precedence.
pub(crate) fn locate(
    folder: &Path,
    mut fragments: Vec<Fragment>,
    oracle_file: Option<&str>,
) -> Result<(Checkpoint, Option<Refusal>), Error> {
    let shards: BTreeSet<&str> = fragments
        .iter()
        .map(|fragment| &*fragment.piece.payload_file)
        .collect();
    let headers = read_headers(folder, &shards, oracle_file)?;
    let files: BTreeMap<&str, (usize, &Header)> = shards
        .iter()
        .copied()
        .zip(headers.iter().enumerate())
        .collect();
    let mut payloads = Vec::with_capacity(fragments.len());
    let fault = fragments.iter().find_map(|fragment| {
        let (file, header) = files[&*fragment.piece.payload_file];
        let start = payload_start(fragment, header);
        start
            .map(|start| {
                payloads.push(Payload {
                    file,
                    start,
                    ..Payload::default()
                })
            })
            .err()
    });
    let files = shards.iter().map(|name| folder.join(name)).collect();
    fragments.truncate(payloads.len());
    Ok((
        Checkpoint {
            files,
            fragments,
            payloads,
            checksums: Vec::new(),
        },
        fault,
    ))
}

fn read_headers(
    folder: &Path,
    shards: &BTreeSet<&str>,
    oracle_file: Option<&str>,
) -> Result<Vec<Header>, Error> {
    let names: Vec<&str> = shards.iter().copied().collect();
    let read =
        |name: &&str| check_file(folder, name).and_then(|()| Header::read(&folder.join(name)));
    let (mut headers, mut faults) = (Vec::new(), Vec::new());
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
    // An oracle file that is absent is a fault of the case itself, which comes last.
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
        let (tensor, key) = (quoted(&piece.logical_tensor_id), quoted(&piece.payload_key));
        Err(detail.because(format!(
            "tensor {tensor}: {}: key {key} {why}",
            named(fragment)
        )))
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
