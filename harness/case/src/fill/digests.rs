//! Computes the digests of the data in a case's files.

use std::fs::File;
use std::io;

use reshardcheck_core::{Digest, Error, Hasher, Limits, Piece};
use reshardcheck_support::files::{open_regular, read_at};

use super::records::CaseFolder;

/// Returns the digest of a piece's region, or `None` if the payload does not match the piece.
/// Validation reports that mismatch later.
pub(super) fn region_digest(
    piece: &Piece,
    files: &mut CaseFolder,
    limits: Limits,
) -> Result<Option<Digest>, Error> {
    let path = files.path(&piece.payload_file);
    let entry = match files.header(&piece.payload_file) {
        Ok(header) => header.entries.get(&piece.payload_key),
        Err(Error::Refused(_)) => None,
        Err(failed) => return Err(failed),
    };
    let Some(entry) = entry
        .filter(|entry| entry.dtype() == Some(piece.dtype) && entry.shape == piece.payload_shape())
    else {
        return Ok(None);
    };
    let failed = Error::io("read", &path);
    let file = open_regular(&path).map_err(failed)?;
    let width = piece.dtype.width() as u64;
    // A stride of 0 can stand for more bytes than could ever be hashed.
    if piece.elements().saturating_mul(width) > entry.len.saturating_add(limits.manifest_bytes) {
        return Ok(None);
    }
    let mut hasher = Hasher::default();
    for row in piece.rows() {
        let run = if row.step == 1 { row.len } else { 1 };
        for done in (0..row.len).step_by(run as usize) {
            let start = entry.start + (row.stored + done * row.step) * width;
            hash_range(&mut hasher, &file, start, run * width).map_err(failed)?;
        }
    }
    Ok(Some(hasher.finish()))
}

/// Returns the digest of the tensor `key` in the file `name`, or `None` if the file has no such
/// key.
pub(super) fn oracle_digest(
    name: &str,
    key: &str,
    files: &mut CaseFolder,
) -> Result<Option<Digest>, Error> {
    let path = files.path(name);
    let Some(entry) = files.header(name)?.entries.get(key) else {
        return Ok(None);
    };
    let mut hasher = Hasher::default();
    open_regular(&path)
        .and_then(|file| hash_range(&mut hasher, &file, entry.start, entry.len))
        .map_err(Error::io("read", &path))?;
    Ok(Some(hasher.finish()))
}

fn hash_range(hasher: &mut Hasher, file: &File, start: u64, len: u64) -> io::Result<()> {
    const STEP: u64 = 1 << 20;
    let mut buffer = vec![0; len.min(STEP) as usize];
    for done in (0..len).step_by(STEP as usize) {
        let bytes = &mut buffer[..(len - done).min(STEP) as usize];
        read_at(file, bytes, start + done)?;
        hasher.update(bytes);
    }
    Ok(())
}
